"""Runs a user's rollout function in other processes: local ones, or actors on a Ray cluster."""
