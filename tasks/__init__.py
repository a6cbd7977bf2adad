"""The Prefect adapter: how the tasks of a stage are cached, retried, placed and shown."""

from shardmill.core.telemetry import switch_off_telemetry

switch_off_telemetry()
