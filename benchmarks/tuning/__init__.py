"""`adaptd tune` against other tuners, by the rollouts that each needs to reach a cost."""
