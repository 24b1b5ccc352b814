"""Trials that take too long for `make test`. docs/reliability.md has their figures."""
