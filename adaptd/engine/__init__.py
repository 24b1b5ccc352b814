"""The real-time loop: sockets, inputs and deadlines, compiled and without the GIL."""
