"""The searches. They propose points and learn from results, and know nothing of daemons or workers."""
