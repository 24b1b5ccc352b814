"""What is wrong, in words. docs/monitoring.md lists the findings, and the evidence that each needs."""
