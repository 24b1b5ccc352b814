"""The sets that the daemon hosts, and the engines that serve them."""
