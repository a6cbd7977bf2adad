"""One flow per job, each in a module of its name: `from shardmill.flows.ctr import ctr`."""

from shardmill.core.telemetry import switch_off_telemetry

switch_off_telemetry()
