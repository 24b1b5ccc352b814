"""Watches the sets from a thread of its own.

A *look* is one capture of a set by that thread. `measuring/` turns looks into numbers, and `diagnosing/` turns those
numbers into findings. `set_telemetry.py` runs both for one set, and `thread.py` shares the time among the sets.
"""
