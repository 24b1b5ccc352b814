"""optax with a finite check, scaling, clipping, a rate limit and bounds, in one jitted function."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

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


class OptaxRule:
    prepare = staticmethod(jax.device_put)

    def __init__(self, size: int, rule: str = "adam", dtype: str = "float64") -> None:
        optimizer, x = RULES[rule](LR * SCALE), np.zeros(size, dtype)
        # A flat list is quicker to pass than optax's nested state. Every rule's state starts at zero.
        shapes, structure = jax.tree.flatten((x, jax.eval_shape(optimizer.init, x)))
        self._leaves = [jax.device_put(np.zeros(leaf.shape, leaf.dtype), may_alias=False) for leaf in shapes]

        def accept(leaves: list[jax.Array], gradient: jax.Array, norm: jax.Array) -> list[jax.Array]:
            x, state = jax.tree.unflatten(structure, leaves)
            move, state = optimizer.update(gradient * (SCALE * CLIP_NORM / jnp.maximum(norm, CLIP_NORM)), state, x)
            return jax.tree.leaves((jnp.clip(x + jnp.clip(move, -MAX_MOVE, MAX_MOVE), -BOUND, BOUND), state))

        def step(leaves: list[jax.Array], gradient: jax.Array) -> list[jax.Array]:
            norm = SCALE * jnp.sqrt(jnp.dot(gradient, gradient))
            return jax.lax.cond(jnp.isfinite(norm), accept, lambda leaves, *_: leaves, leaves, gradient, norm)

        self._step = jax.jit(step, donate_argnums=0)

    @property
    def values(self) -> np.ndarray:
        return np.array(self._leaves[0])

    def step(self, gradient: jax.Array) -> None:
        self._leaves = self._step(self._leaves, gradient)
        self._leaves[0].block_until_ready()
