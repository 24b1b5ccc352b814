"""Telemetry in the formats of other tools."""
