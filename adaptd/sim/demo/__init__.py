"""`adaptd demo`: its robot node, its view in a terminal and its plot."""
