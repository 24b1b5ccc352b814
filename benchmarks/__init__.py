"""Times adaptd beside its peers and floors. docs/performance.md gives the methods."""
