"""Writes the sections that follow the values in a frame: see protocol/sections.py."""

import numpy as np

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, copy_bytes, pointer, record_view
from adaptd.optim.output.ramp import ramp_at
from adaptd.optim.output.trial import own_values, trial_at
from adaptd.optim.output.trust import trust_at, trust_flags
from adaptd.optim.state.records import doubles, flags, param_at, set_element, stamps_at
from adaptd.protocol.sections import ALIGNMENT, MAX_TRUST_ELEMENTS, SECTION, SECTION_BYTES, SectionKind

_section_at = record_view(SECTION)


@compiled
def append_sections(learner: Record, frame: Address, length: int) -> int:
    """Returns the length of `frame` with them. With a `frame` of 0, it only measures."""
    trial, stamps = trial_at(learner.trial), stamps_at(learner.stamps)
    if trial.running or ramp_at(learner.ramp).returning:
        deadline = trial.deadline if trial.running else 0
        length = _append(learner, frame, length, SectionKind.OWN_VALUES.value, deadline, own_values(learner))
    if learner.shadow:
        changed_at = max(stamps.stepped_at, stamps.moved_at, stamps.ramp_started)  # `configure` sets only the last
        length = _append(learner, frame, length, SectionKind.CANDIDATE.value, changed_at, learner.estimate)
    if learner.trust and learner.size <= MAX_TRUST_ELEMENTS:
        content_bytes, revision = learner.size * (learner.itemsize + 1), trust_at(learner.trust).revision
        length = _begin(frame, length, SectionKind.TRUST.value, revision, content_bytes) + content_bytes
        if frame:
            _write_trust(learner, frame + length - content_bytes)
    if learner.steps_clock:
        since_step = int(min(stamps.since_step * learner.period * 1e9 + 0.5, 9e18))
        length = _begin(frame, length, SectionKind.STEPS_CLOCK.value, since_step, 0)
    return length


@compiled
def _write_trust(learner: Record, content: Address) -> None:
    stds, flag_bytes = doubles(trust_at(learner.trust).stds), flags(content + learner.size * learner.itemsize)
    for index in range(learner.param_count):
        param, verdict = param_at(learner.params, index), trust_flags(learner, index)
        for i in range(param.start, param.stop):
            set_element(learner, content, i, stds[i])
            flag_bytes[i] = verdict


@compiled
def _append(learner: Record, frame: Address, length: int, kind: int, stamp: int, values: Address) -> int:
    values_bytes = learner.size * learner.itemsize
    start = _begin(frame, length, kind, stamp, values_bytes)
    if frame:
        copy_bytes(frame + start, values, values_bytes)
    return start + values_bytes


@compiled
def _begin(frame: Address, length: int, kind: int, stamp: int, content_bytes: int) -> int:
    """Writes a section's header, and returns the offset of its content."""
    start = length + -length % ALIGNMENT
    if frame:
        for padding in range(length, start):
            pointer(frame, np.uint8)[padding] = 0
        section = _section_at(frame + start)
        section.kind, section.length, section.stamp = kind, content_bytes, stamp
    return start + SECTION_BYTES
