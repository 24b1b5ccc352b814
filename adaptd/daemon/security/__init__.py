"""Who may connect: the bound sockets, the keys and their roles."""
