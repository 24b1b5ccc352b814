"""The constants of the model behind `rls`. docs/estimator.md gives the model, and the reason for each.

    target = regressor @ x(t) + error

`x` stays, wanders or steps. The error may be coloured, has heavy tails, and includes what the user's model lacks.
"""

# Level 0 is a block of rows. A span of each further level is BRANCHES spans of the level below.
LEVELS, BRANCHES = 5, 4

# The noise.
SAMPLES = 12  # of each level's variance that are kept
STEEPEST_NOISE = 2.0 * BRANCHES  # from level to level, coloured noise grows by BRANCHES, and drift by its square
# Filtered errors keep rising or falling on more than the first share of the rows, and white ones on a third. They count
# as filtered until that falls to the second, which is still more than a random walk's half.
SMOOTH, STILL_SMOOTH = 0.65, 0.55
USUAL = 3.0**2  # an error is surprising if its square is over this many times the usual one

# The contest. Scores and votes are logarithms of likelihood ratios.
TAILS = 4.0  # the degrees of freedom of a block's error
VOTE = 1.5  # the most that one block can add to a rival's score
PROOF = 6.5  # the score at which a rival wins. It takes over four votes, and so longer than `disturbance_s`
ABRUPT = 5.0  # errors whose mean square jumps by this factor mark a change of the machine, rather than drift
SWING = 6.0**2  # the same for their slow part, which a block does not average, so that it swings widely by chance

# Drift.
MORE_DRIFT = 3.0  # after a gradual change, this many times its variance is expected again in the same time
