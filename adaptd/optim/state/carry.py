"""Which of one state's entries go where in another's. `configure`, a restart and a store migration all ask here."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from adaptd.optim.state.parts import Arrays, Part, Per, State, packed, unpacked
from adaptd.schema.sets import SetSpec


class Declaration(NamedTuple):
    spec: SetSpec
    parts: dict[str, Part]


class Transfer(NamedTuple):
    target: str
    source: str
    here: slice
    there: slice


def shares(spec: SetSpec, part: Part) -> dict[str, slice]:
    """Each parameter's entries in a part that has some for each."""
    if part.per == Per.PARAM:
        return {name: slice(index, index + 1) for index, name in enumerate(spec.params)}
    return {name: slice(field.start, field.stop) for name, field in spec.layout.fields.items()}


def transfers(old: Declaration, new: Declaration, names: Collection[str]) -> Iterator[Transfer]:
    """For the set, and for the parameters in `names`. A triangular system is here only if it needs no reordering."""
    whole = _is_whole(old, new, names)
    for target, part in new.parts.items():
        source = target
        if target not in old.parts or old.parts[target].basis != part.basis:
            if not part.is_values:
                continue
            source = "output" if "output" in old.parts else "estimate"
        if part.per == Per.SET or (whole and not part.param_basis):
            yield Transfer(target, source, slice(0, part.count(new.spec)), slice(0, part.count(new.spec)))
        elif part.per in (Per.PARAM, Per.ELEMENT):
            here, there = shares(new.spec, part), shares(old.spec, part)
            for name in names:
                if _same_basis(part, old.spec, new.spec, name):
                    yield Transfer(target, source, here[name], there[name])


def carry_saved(saved: Arrays, old: Declaration, state: State, new: Declaration, names: Collection[str]) -> None:
    """Fills `state`, which no engine has yet, from one that an earlier daemon saved.

    A part that had another length in that release starts fresh, unless one entry stands for all.
    """
    for target, source, here, there in transfers(old, new, names):
        fits = source in saved.arrays and saved.arrays[source].size in (1, old.parts[source].count(old.spec))
        if fits and new.parts[target].lasts_restart:
            _assign(state.arrays[target][here], saved.arrays[source][there])
    for name, part in new.parts.items():
        fits = name in saved.arrays and name in old.parts and old.parts[name].basis == part.basis
        if part.per == Per.PAIR and fits and not _is_whole(old, new, names):
            _marginalise(saved.arrays[name], old.spec, state.arrays[name], new.spec, names)


def _is_whole(old: Declaration, new: Declaration, names: Collection[str]) -> bool:
    return len(names) == len(new.spec.params) and list(old.spec.params) == list(new.spec.params)


def _same_basis(part: Part, old: SetSpec, new: SetSpec, name: str) -> bool:
    if not part.param_basis:
        return True
    settings = zip(part.param_basis(old.params[name]), part.param_basis(new.params[name]), strict=True)
    return not any(np.any(np.ravel(before) != np.ravel(after)) for before, after in settings)


def _assign(target: np.ndarray, source: np.ndarray) -> None:
    """Records go field by field, so that a stored one may have other fields than today's."""
    if target.dtype.names and source.dtype.names:
        for field in set(target.dtype.names) & set(source.dtype.names):
            target[field] = source[field]
    else:
        with np.errstate(over="ignore"):  # a value beyond float32 is brought inside its bounds afterwards
            target[:] = source


def _marginalise(source: np.ndarray, old: SetSpec, target: np.ndarray, new: SetSpec, names: Collection[str]) -> None:
    """Keeps what was known of the parameters that carry on, whatever the others were."""
    kept = [name for name in new.params if name in names]
    here, there = ([i for name in kept for i in range(*spec.layout.fields[name][:2])] for spec in (new, old))
    dropped = sorted(set(range(old.layout.size)) - set(there))
    columns = unpacked(source, old.layout.size)[:, [*dropped, *there, -1]]
    triangle = np.asarray(np.linalg.qr(columns, mode="r"))
    triangle *= np.where(np.diagonal(triangle) < 0, -1.0, 1.0)[:, None]  # QR leaves each row's sign open
    matrix = np.zeros((new.layout.size, new.layout.size + 1))
    matrix[np.ix_(here, [*here, -1])] = triangle[len(dropped) :, len(dropped) :]
    target[:] = packed(matrix)
