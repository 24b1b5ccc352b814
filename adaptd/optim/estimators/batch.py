"""One step on the mean of several gradients."""

import numpy as np

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Real, Record, pointer, record_view
from adaptd.optim.state.parts import Part, Per, Stage
from adaptd.optim.state.records import ADDRESS, INTEGER, record, set_element
from adaptd.schema.sets import SetSpec

BATCH = record(length=INTEGER, batched=ADDRESS, batch_mean=ADDRESS)
batch_at = record_view(BATCH)


def stage(spec: SetSpec) -> Stage:
    basis = (spec.batch, spec.optimizer.name, spec.dtype)
    parts = {"batched": Part(np.int64, Per.LAYOUT, basis=basis, is_counter=True)}
    if spec.batch > 1:
        parts["batch_mean"] = Part(spec.numpy_dtype, Per.LAYOUT, spec.layout.size, basis)
    return Stage(BATCH, {"length": spec.batch}, parts, {})


@compiled
def add_to_batch(learner: Record, address: Address, real: Real) -> Address:
    """Returns the mean once the batch is full, and 0 until then."""
    batch = batch_at(learner.batch)
    gradient, mean, count = pointer(address, real), pointer(batch.batch_mean, real), pointer(batch.batched, np.int64)
    kept, share = real(1.0 if count[0] else 0.0), real(1 / batch.length)
    for i in range(learner.size):
        mean[i] = kept * mean[i] + share * gradient[i]
    count[0] = (count[0] + 1) % batch.length
    return 0 if count[0] else batch.batch_mean


@compiled
def drop_batch(learner: Record) -> None:
    pointer(batch_at(learner.batch).batched, np.int64)[0] = 0


@compiled
def drop_from_batch(learner: Record, i: int) -> None:
    if batch_at(learner.batch).length > 1:
        set_element(learner, batch_at(learner.batch).batch_mean, i, 0.0)
