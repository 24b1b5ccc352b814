"""What adaptd and every peer are set to."""

LR = 1e-3
CLIP_NORM = 1.0
BOUND = 100.0
FORGETTING = 0.99999
