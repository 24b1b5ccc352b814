"""What the groups of measures share."""
