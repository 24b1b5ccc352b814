"""The mean loss before a trial and during it, by which a user decides whether to keep it."""

from adaptd.native.jit import inlined
from adaptd.native.memory import Record
from adaptd.optim.records import FLOAT, INTEGER

_SPAN_S = 5.0  # the loss before a trial is that of the last whole span of input, and of the one that has begun

# Of the TRIAL record. Each `loss` is a mean over its `count` of inputs.
_MEANS = ("span", "last_span", "before", "during", "previous_before", "previous_during")
LOSS_FIELDS = {"span_s": FLOAT} | {f"{m}_loss": FLOAT for m in _MEANS} | {f"{m}_count": INTEGER for m in _MEANS}


@inlined
def note_loss(trial: Record, loss: float, seconds: float) -> None:
    """For an input that came while the output was not on its way to commanded values."""
    if trial.running:
        trial.during_count += 1
        trial.during_loss += (loss - trial.during_loss) / trial.during_count
        return
    if trial.span_s >= _SPAN_S:
        _start_span(trial, trial.span_loss, trial.span_count)
    trial.span_count, trial.span_s = trial.span_count + 1, trial.span_s + seconds
    trial.span_loss += (loss - trial.span_loss) / trial.span_count


@inlined
def begin_losses(trial: Record) -> None:
    trial.previous_before_loss, trial.previous_before_count = trial.before_loss, trial.before_count
    trial.previous_during_loss, trial.previous_during_count = trial.during_loss, trial.during_count
    trial.before_count, trial.during_loss, trial.during_count = trial.last_span_count + trial.span_count, 0.0, 0
    total = trial.last_span_loss * trial.last_span_count + trial.span_loss * trial.span_count
    trial.before_loss = total / max(trial.before_count, 1)


@inlined
def forget_own_losses(trial: Record, keeps_trial: bool) -> None:
    """The set has been given other values. If they are a trial's, their loss is known already."""
    _start_span(trial, trial.during_loss, trial.during_count if keeps_trial else 0)


@inlined
def _start_span(trial: Record, last_loss: float, last_count: int) -> None:
    trial.last_span_loss, trial.last_span_count = last_loss, last_count
    trial.span_loss, trial.span_count, trial.span_s = 0.0, 0, 0.0
