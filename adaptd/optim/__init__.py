"""Update rules, schedules and the envelope: the compiled arithmetic that the engine runs, usable alone."""

from adaptd.optim.standalone import Optimizer

__all__ = ["Optimizer"]
