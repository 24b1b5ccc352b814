"""What daemon and clients agree on: frames, messages, addresses and settings."""
