"""What adaptd and every peer are set to."""

RATE_HZ = 1000
BOUND = 100.0  # the values stay within plus and minus this
SCALE = 2 * BOUND
LR = 1e-4
MAX_RATE = 15.0  # units a second; Adam would move at 20, so the limit is at work
MAX_MOVE = MAX_RATE / RATE_HZ  # in one step
CLIP_NORM = 1.0
FORGETTING = 0.99999  # for the peers' least squares; adaptd finds its own
