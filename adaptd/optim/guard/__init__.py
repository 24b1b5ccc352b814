"""The guard watches the loss. When that stays too high, it freezes the set and goes back to values that were good."""
