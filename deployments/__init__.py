"""The shipped deployments, and the code that loads and serves them."""

from shardmill.core.telemetry import switch_off_telemetry

switch_off_telemetry()
