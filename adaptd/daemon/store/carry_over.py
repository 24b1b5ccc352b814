"""Carries a saved set into a config that may have been edited since."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from adaptd.daemon.changes import described, same
from adaptd.daemon.store.saved_sets import SavedSet
from adaptd.optim.learner import Learner
from adaptd.optim.schedules import scheduled_lr
from adaptd.protocol.errors import Invalid, quoted
from adaptd.protocol.layout import mismatch
from adaptd.protocol.params import ParamSpec
from adaptd.protocol.sets import SetSpec

_STAMPS = {"clock", "stepped_at", "moved_at", "jumped_at", "jumped"}  # of a clock that has since restarted
_VALUES = ("estimate", "output", "good", "candidate")
_MOMENTS = ("first", "second", "third")
_RULE_COUNTERS = ("t", "beta1_power", "beta2_power")


class Carried(NamedTuple):
    notes: list[str]
    lost: bool  # some saved value did not come through as it was


def merged_spec(saved: SavedSet, declared: SetSpec) -> tuple[SetSpec, list[str]]:
    """The config wins where it was edited, and live changes stand elsewhere. Also says what changed."""
    spec = declared
    if saved.spec is not saved.declared and saved.origin == "config":
        table = _merged(saved.declared.table(), saved.spec.table(), declared.table())
        for name, param in declared.params.items():
            if not _still_applies(table["params"][name], name, saved, declared):
                table["params"][name] = param.model_dump()
        with suppress(Invalid):  # the live changes contradict the edit, which wins
            spec = SetSpec.check(table)
    notes = described(saved.spec, spec)
    if list(spec.params) != list(saved.spec.params) and spec.params.keys() == saved.spec.params.keys():
        notes.append("the parameters have a new order")
    return spec, notes


def _still_applies(merged: Mapping[str, Any], name: str, saved: SavedSet, declared: SetSpec) -> bool:
    """Whether a parameter's live settings make sense beside the edited ones."""
    try:
        ParamSpec.check(merged)
    except Invalid:
        return False
    return not mismatch(name, saved.spec.layout.fields.get(name), declared.layout.fields[name])


def _merged(old: Any, live: Any, new: Any) -> Any:
    tables = all(isinstance(table, Mapping) for table in (old, live, new))
    # The settings of one optimizer or schedule mean nothing to another.
    if tables and (not isinstance(new.get("name"), str) or old["name"] == live["name"] == new["name"]):
        return {key: _merged(old[key], live[key], value) if key in old else value for key, value in new.items()}
    return live if same(old, new) else new


def carry_over(saved: SavedSet, learner: Learner) -> Carried:
    """Fills a new learner, which no engine has yet, with all of `saved` that still fits."""
    spec, state, notes = learner.spec, learner.state, []
    same_rule = spec.optimizer.name == saved.spec.optimizer.name and spec.dtype == saved.spec.dtype
    if not same_rule:
        notes.append("the optimizer starts with fresh moments")
    for key in set(saved.progress.dtype.names) & set(state.progress.dtype.names) - _STAMPS:
        state.progress[key] = saved.progress[key]

    gone = [name for name in saved.spec.params if name not in spec.params]
    notes += [f"{quoted(name)} is no longer in the config" for name in gone]
    lost, fresh = bool(gone), []
    old_indices = {name: index for index, name in enumerate(saved.spec.params)}
    for index, name in enumerate(spec.params):
        note, kept, moments_kept = _carry_param(saved, learner, name, index, old_indices.get(name), same_rule)
        notes += [note] if note else []
        lost |= not kept
        fresh += [] if moments_kept else [name]

    whole = same_rule and not fresh and spec.layout.fields == saved.spec.layout.fields
    if "factor" in state.arrays and same_rule:
        _carry_factor(saved, learner, fresh)
    _settle_progress(saved, learner, same_rule, whole)
    return Carried(notes, lost)


def _carry_param(
    saved: SavedSet, learner: Learner, name: str, index: int, old_index: int | None, same_rule: bool
) -> tuple[str | None, bool, bool]:
    """Returns a note, whether nothing of the saved value was lost, and whether its moments came along."""
    state, param, field = learner.state, learner.spec.params[name], learner.spec.layout.fields[name]
    if old_index is None:
        state.params["frozen"][index] = saved.progress["frozen"]
        return f"{quoted(name)} is new, and starts at init", True, False
    old_param, old_field = saved.spec.params[name], saved.spec.layout.fields[name]
    state.params["frozen"][index] = saved.params["frozen"][old_index]
    if problem := mismatch(name, old_field, field):
        return f"the saved {problem}, so it starts at init", False, False
    if not (param.persist and old_param.persist):
        return None, not old_param.persist, False
    here, there = slice(field.start, field.stop), slice(old_field.start, old_field.stop)
    new_init = not same(param.init, old_param.init)
    old_init = np.asarray(old_param.flat("init"), saved.output.dtype)
    if new_init and not saved.params["steps"][old_index] and np.all(saved.arrays["estimate"][there] == old_init):
        return f"{quoted(name)} had learned nothing, and starts at its new init", True, False

    low, high = learner.bounds[index]
    for key in state.arrays.keys() & _VALUES:
        source = saved.arrays.get(key, saved.output)[there]
        state.arrays[key][here] = np.clip(source.astype(float), low, high)
    moments_kept = same_rule and same(param.scale, old_param.scale)
    for key in set(saved.params.dtype.names) & set(state.params.dtype.names):
        if moments_kept or key not in _RULE_COUNTERS:
            state.params[key][index] = saved.params[key][old_index]
    for key in state.arrays.keys() & _MOMENTS if moments_kept else ():
        state.arrays[key][here] = saved.arrays[key][there]

    reached = (values[there].astype(float) for values in (saved.output, saved.arrays["estimate"]))
    if any(np.any(values < low) or np.any(values > high) for values in reached):
        if learner.rule.has_momentum:
            state.arrays["first"][here] = 0
        return f"{quoted(name)} was outside its new bounds, and was brought inside", False, moments_kept
    exact = learner.dtype.itemsize >= saved.output.itemsize
    note = f'{quoted(name)} keeps its learned value; "adaptd reset" goes to the new init' if new_init else None
    if same_rule and not moments_kept:
        note = f"{quoted(name)} keeps its learned value, with fresh moments for its new scale"
    return note, exact, moments_kept


def _carry_factor(saved: SavedSet, learner: Learner, fresh: list[str]) -> None:
    """Keeps what RLS knew of the parameters that carry on, whatever the others were."""
    fields, old_fields = learner.spec.layout.fields, saved.spec.layout.fields
    size, old_size = learner.spec.layout.size, saved.spec.layout.size
    factor, old = learner.state.arrays["factor"].reshape(size, size + 1), saved.arrays["factor"].reshape(old_size, -1)
    if not fresh and list(fields.items()) == list(old_fields.items()):
        factor[:] = old
        return
    kept = [name for name in fields if name not in fresh]
    here, there = ([i for name in kept for i in range(*table[name][:2])] for table in (fields, old_fields))
    dropped = sorted(set(range(old_size)) - set(there))
    triangle = np.asarray(np.linalg.qr(old[:, [*dropped, *there]], mode="r"))
    triangle *= np.where(np.diagonal(triangle) < 0, -1.0, 1.0)[:, None]  # QR leaves each row's sign open
    factor[np.ix_(here, here)] = triangle[len(dropped) :, len(dropped) :]


def _settle_progress(saved: SavedSet, learner: Learner, same_rule: bool, whole: bool) -> None:
    spec, state, progress = learner.spec, learner.state, learner.state.progress
    if whole and spec.batch == saved.spec.batch > 1:
        state.arrays["batch_mean"][:] = saved.arrays["batch_mean"]
    else:
        progress["batched"] = 0
    if not same_rule:
        progress["normaliser"], progress["residual"], progress["residual_rows"] = 1.0, 0.0, 0.0
    if not same_rule or spec.schedule != saved.spec.schedule:
        progress["schedule_step"] = 0
    if not whole or spec.guard != saved.spec.guard:
        progress["watched_s"] = progress["bad_s"] = progress["candidate_s"] = 0.0
    if spec.clock == "steps":
        state.output[:] = state.arrays["estimate"] if progress["settling"] else state.output
    else:
        progress["since_step"] = progress["since_input"] = progress["since_follow"] = 0.0
    progress["trailing"] = not np.array_equal(state.output, state.arrays["estimate"])
    progress["settling"] &= progress["trailing"]
    progress["frozen"] = state.params["frozen"].all()
    progress["version"] += not np.array_equal(state.output, saved.output)
    progress["lr"] = scheduled_lr(learner.record, max(int(progress["schedule_step"]) - 1, 0))
