"""The control socket: taking requests in, ordering them, and sending the replies."""
