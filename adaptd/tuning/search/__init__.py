"""The searches. They propose points and learn from outcomes, and know nothing of daemons or workers."""
