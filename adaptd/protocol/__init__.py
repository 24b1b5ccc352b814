"""What daemon and clients agree on: frames, messages and addresses. It needs neither pydantic nor Numba."""
