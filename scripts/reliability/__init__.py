"""Checks of reliability that take too long for `make test`. results.md, here, has their figures."""
