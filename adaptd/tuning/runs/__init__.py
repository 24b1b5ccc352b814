"""A run of `adaptd tune`: its loop, its journal, its use of a daemon and its results."""
