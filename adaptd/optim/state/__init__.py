"""What a learner has learned: how stages declare it, where it lies, and how it carries over to other settings."""
