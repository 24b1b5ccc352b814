"""Stated limits. docs/configuration.md lists them for users."""

MAX_SETS = 1024
MAX_ELEMENTS = 2**24  # in one set
MAX_PARAMS = 4096  # named parameters in one set
MAX_DIMENSIONS = 8
MAX_NAME_LENGTH = 128
MAX_RLS_ELEMENTS = 256
MAX_FEATURES, MAX_OUTPUTS = 513, 64  # of a set with `rls` and `outputs`; that is 512 features and a 1 for the bias
MAX_CHANNELS = 1024  # sets opened over shared memory, all clients together
DEFAULT_MEMORY_BUDGET = 4 * 2**30

# Heavier sets run on the second engine, where they cannot delay the light ones.
SMALL_SET_ELEMENTS = 2**14
SMALL_RLS_ELEMENTS = 32

MAX_SMALL_FRAME_BYTES = 2**20
MAX_LARGE_FRAME_BYTES = 8 * MAX_ELEMENTS + 2**10
MAX_MESSAGE_BYTES = 2**28
MAX_LIST_LENGTH = 2**21  # longer arrays travel in binary
MAX_MESSAGE_ITEMS = 2**24  # in all of a message's lists and maps
SUBSCRIPTION_BYTES = 2**10  # the longest frame that a publishing socket reads; a CURVE handshake fits
