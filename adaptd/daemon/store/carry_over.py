"""Carries a saved set into a config that may have been edited since, and says what became of each parameter."""

from typing import NamedTuple

import numpy as np

from adaptd.daemon.store.saved_sets import SavedSet
from adaptd.optim.learner import Learner
from adaptd.protocol.errors import quoted
from adaptd.protocol.layout import mismatch
from adaptd.schema.changes import same


class Carried(NamedTuple):
    notes: list[str]
    lost: bool  # some saved value did not come through as it was


class _Fate(NamedTuple):
    carries_on: bool
    note: str | None = None
    lost: bool = False


def carry_over(saved: SavedSet, learner: Learner) -> Carried:
    """Fills a new learner, which no engine has yet, with all of `saved` that still fits."""
    spec, state = learner.spec, learner.state
    same_rule = spec.optimizer.name == saved.spec.optimizer.name and spec.dtype == saved.spec.dtype
    fates = {name: _fate(saved, learner, name, index, same_rule) for index, name in enumerate(spec.params)}
    learner.load(saved.spec, saved.state, [name for name, fate in fates.items() if fate.carries_on])
    for name in [name for name, fate in fates.items() if not fate.carries_on]:
        state.arrays["frozen"][spec.layout.elements(name)] = _stays_frozen(saved, name, spec.params[name].size)
    learner.settle()
    ramp = state.record("ramp")
    if not np.array_equal(state.output, saved.state.output):
        ramp["version"] = ramp["first_version"] = ramp["version"] + 1

    gone = [name for name in saved.spec.params if name not in spec.params]
    notes = [
        *([] if same_rule else ["the optimizer starts with fresh moments"]),
        *(f"{quoted(name)} is no longer in the config" for name in gone),
        *(fate.note for fate in fates.values() if fate.note),
    ]
    return Carried(notes, bool(gone) or any(fate.lost for fate in fates.values()))


def _stays_frozen(saved: SavedSet, name: str, size: int) -> np.ndarray | bool:
    """A frozen parameter that has to start again from `init` stays frozen."""
    if name not in saved.spec.params:
        return bool(saved.state.progress["frozen"])
    frozen = saved.state.arrays["frozen"][saved.spec.layout.elements(name)]
    return frozen if frozen.size == size else bool(frozen.any())


def _fate(saved: SavedSet, learner: Learner, name: str, index: int, same_rule: bool) -> _Fate:
    if name not in saved.spec.params:
        return _Fate(False, f"{quoted(name)} is new, and starts at init")
    param, old_param = learner.spec.params[name], saved.spec.params[name]
    if problem := mismatch(name, saved.spec.layout.fields[name], learner.spec.layout.fields[name]):
        return _Fate(False, f"the saved {problem}, so it starts at init", lost=True)
    if not (param.persist and old_param.persist):
        return _Fate(False, lost=old_param.persist)
    there = saved.spec.layout.elements(name)
    output, estimate = saved.state.output[there], saved.state.arrays["estimate"][there]
    new_init = not same(param.init, old_param.init)
    at_init = new_init and np.all(estimate == np.asarray(old_param.flat("init"), output.dtype))
    if at_init and not saved.state.tallies["steps"][list(saved.spec.params).index(name)]:
        return _Fate(False, f"{quoted(name)} had learned nothing, and starts at its new init")

    low, high = learner.bounds[index]
    if any(np.any(values.astype(float) < low) or np.any(values.astype(float) > high) for values in (output, estimate)):
        return _Fate(True, f"{quoted(name)} was outside its new bounds, and was brought inside", lost=True)
    note = f'{quoted(name)} keeps its learned value; "adaptd reset" goes to the new init' if new_init else None
    if same_rule and learner.estimator.moments(learner.state) and not same(param.scale, old_param.scale):
        note = f"{quoted(name)} keeps its learned value, with fresh moments for its new scale"
    return _Fate(True, note, lost=learner.dtype.itemsize < output.itemsize)
