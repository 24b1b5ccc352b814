"""The real-time loop: sockets, admission and deadlines, compiled and without the GIL."""
