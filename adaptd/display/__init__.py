"""How every command, view and plot shows values to a person, or as JSON."""
