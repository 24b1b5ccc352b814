"""Unless a row says otherwise:

- The set has 16 float64 parameters, is published at 1 kHz, and learns with Adam. A bare number in a row's name is its
  count of parameters. A set that is sent observations learns with self-tuning `rls`.
- It has what the manual recommends: bounds, `scale`, `max_rate` and a guard, and also `clip_norm`. Every gradient comes
  with a loss. Its `max_age` is unlimited, since a contender waits for its turn.
- adaptd is a real `adaptd serve` process with its defaults, so it screens, records, saves and keeps telemetry. It is
  neither pinned nor given a real-time priority.
- The client is a plain `connect()`, which on the daemon's host uses shared memory. "ZeroMQ" is `shared_memory=False`,
  over ipc.
- The inputs take real steps. A group fails if one is refused, or if over 1% are screened or lost.
- A time is a median. Contenders take turns of about 2 ms in shuffled order, so they meet the same noise. Trust the
  ratios more than the times: on a virtual machine, waking a thread is slow and varies widely.
- The peers are in `benchmarks/peers/`. The peer daemons take the same step within the same limits, but have no screen
  or guard, and neither publish nor save. The C programs use the system's libzmq, and the Python ones that of pyzmq.
"""

# Each is a module here with a `measure(bench)`. Its docstring is its method, and is copied into results.md.
GROUPS = (
    "round_trip",
    "frameworks",
    "control_loop",
    "first_open",
    "cpp",
    "readings",
    "throughput",
    "lateness",
    "neighbours",
    "monitors",
    "rules",
    "layers",
    "scaling",
    "footprint",
    "startup",
    "managing",
    "replay",
    "identify",
    "tune",
)
