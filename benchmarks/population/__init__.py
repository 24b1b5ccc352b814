"""How right the default learner is over many seeded problems, beside peers with their best setting in hindsight."""
