"""optax with a finite check, scaling, clipping, a rate limit and bounds, in one jitted function."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from adaptd.protocol.limits import SMALL_SET_ELEMENTS
from benchmarks.peers.settings import BOUND, CLIP_NORM, LR, MAX_MOVE, SCALE

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)  # every step is waited for, so a hand-over only costs

RULES = {
    "sgd": optax.sgd,
    "momentum": partial(optax.sgd, momentum=0.9),
    "nesterov": partial(optax.sgd, momentum=0.9, nesterov=True),
    "adagrad": partial(optax.adagrad, initial_accumulator_value=0.0, eps=1e-16),
    "rmsprop": partial(optax.rmsprop, decay=0.99, eps_in_sqrt=False),
    "adadelta": optax.adadelta,
    "adam": optax.adam,
    "adamw": partial(optax.adamw, weight_decay=0.01 / SCALE),
    "amsgrad": optax.amsgrad,
}
_SPIKE, _SPIKE_GROWTH, _SPIKE_DECAY = 10.0, 1.1, 0.9997  # about what adaptd's screen does at 1 kHz


class OptaxRule:
    """Unless `bare`, it also does two jobs of adaptd's learner, each in the quickest way that was found.

    It skips a gradient that is far above the recent peaks: of each element, or in a large set of the norm. And it keeps
    the values from before the step, from which a rate-limited output starts. For that, two buffers take turns, which
    at a million elements is about twice as fast for `sgd` as returning a copy.
    """

    prepare = staticmethod(jax.device_put)

    def __init__(self, size: int, rule: str = "adam", dtype: str = "float64", bare: bool = False) -> None:
        optimizer, x = RULES[rule](LR * SCALE), np.zeros(size, dtype)
        limit = x if size <= SMALL_SET_ELEMENTS else np.zeros((), dtype)
        # A flat list is quicker to pass than optax's nested state. Every rule's state starts at zero.
        shapes, structure = jax.tree.flatten(jax.eval_shape(optimizer.init, x))
        own = [x] if bare else [x, x, limit]  # the spare buffer, the values and the spike limit
        self._leaves = [jax.device_put(np.zeros(leaf.shape, leaf.dtype), may_alias=False) for leaf in own + shapes]
        self._values_at = values_at = 0 if bare else 1

        def accept(leaves: list[jax.Array], gradient: jax.Array, norm: jax.Array) -> list[jax.Array]:
            x, state = leaves[values_at], jax.tree.unflatten(structure, leaves[len(own) :])
            move, state = optimizer.update(gradient * (SCALE * CLIP_NORM / jnp.maximum(norm, CLIP_NORM)), state, x)
            moved = jnp.clip(x + jnp.clip(move, -MAX_MOVE, MAX_MOVE), -BOUND, BOUND)
            return [moved, *leaves[1 : len(own)], *jax.tree.leaves(state)]

        def skip(leaves: list[jax.Array], *_: jax.Array) -> list[jax.Array]:
            return [leaves[values_at], *leaves[1:]]

        def step(leaves: list[jax.Array], gradient: jax.Array) -> list[jax.Array]:
            norm = SCALE * jnp.sqrt(jnp.dot(gradient, gradient))
            passes = jnp.isfinite(norm)
            if not bare:
                limit, magnitude = leaves[2], jnp.abs(gradient) if leaves[2].ndim else norm
                spiked = jnp.any((limit > 0) & (magnitude > limit))
                after = jnp.where(spiked, _SPIKE_GROWTH * limit, jnp.maximum(_SPIKE_DECAY * limit, _SPIKE * magnitude))
                leaves, passes = [*leaves[:2], jnp.where(passes, after, limit), *leaves[3:]], passes & ~spiked
            return jax.lax.cond(passes, accept, skip, leaves, gradient, norm)

        self._step = jax.jit(step, donate_argnums=0, keep_unused=True)

    @property
    def values(self) -> np.ndarray:
        return np.array(self._leaves[self._values_at])

    def step(self, gradient: jax.Array) -> None:
        leaves = self._leaves = self._step(self._leaves, gradient)
        leaves[0].block_until_ready()
        if self._values_at:
            leaves[0], leaves[1] = leaves[1], leaves[0]
