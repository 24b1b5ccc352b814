"""The rules that turn evidence into an estimate, behind the one interface of `interface.py`."""
