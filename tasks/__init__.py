"""Prefect tasks, named for their stage, and the machinery that runs them."""

from shardmill.core.telemetry import switch_off_telemetry

switch_off_telemetry()
