"""Turns the arguments of `push` and `observe` into the header and payload of an input frame.

The usual arguments, which need no converting, take the `_plain` short cuts. Those are two to three times as quick as
the general way, and leave every error to it.
"""

import math
import struct
from typing import Any

import numpy as np

from adaptd.client.basis import Basis, outdated
from adaptd.client.layout_map import LayoutMap
from adaptd.client.link import Frame, Link
from adaptd.protocol.errors import Invalid, Refused, quoted
from adaptd.protocol.frames import INPUT_BYTES, INPUT_HEADER, MAGIC, PROTOCOL, WEIGHTED, Kind
from adaptd.protocol.observations import observation_payload

_GRADIENT, _OBSERVATION, _EXPECT_CHANGE = map(int, (Kind.GRADIENT, Kind.OBSERVATION, Kind.EXPECT_CHANGE))
_LONGEST_COPIED = 2**13  # bytes; up to here, copying an array is quicker than making a view of it
_SCALARS = (float, np.float64, np.float32, int)
_ARRAY, _pack_header, _pack_double = np.ndarray, INPUT_HEADER.pack, struct.Struct("<d").pack


class Packer:
    """For one link and one layout map."""

    def __init__(self, name: str, link: Link, layout_map: LayoutMap) -> None:
        self._name, self._map = name, layout_map
        self._set_id, self._may_send, self._max_bytes = link.set_id, link.may_send, link.max_bytes
        self._dtype, self.targets = layout_map.dtype, layout_map.targets
        is_plain = layout_map.places is None and layout_map.size * self._dtype.itemsize <= _LONGEST_COPIED
        self._plain_size = layout_map.size if is_plain else None
        is_plain_row = layout_map.places is None and layout_map.features * self._dtype.itemsize <= _LONGEST_COPIED
        self._plain_row_shape = (layout_map.features,) if is_plain_row else None
        self._takes_one_double = self.targets == 1 and self._dtype == np.float64
        fields = layout_map.layout.fields if is_plain else {}
        self._plain_params = [
            (param, field.shape, struct.Struct(f"<{field.stop - field.start}{self._dtype.char}").pack)
            for param, field in fields.items()
        ]

    def gradient(self, gradient: Any, loss: Any, flags: int, sequence: int, basis: Basis) -> tuple[bytes, Frame]:
        if type(gradient) is _ARRAY and gradient.dtype is self._dtype and gradient.size == self._plain_size:
            payload: Frame = gradient.tobytes()
        else:
            payload = self._plain_by_name(gradient) or _as_bytes(self._map.gradient(gradient))
        if not isinstance(loss, float):
            loss = math.nan if loss is None else _one_number(loss)
        set_id, version, stamp = basis
        if set_id != self._set_id or not self._may_send:
            set_id, version, stamp = self._checked(basis)
        return _pack_header(MAGIC, PROTOCOL, _GRADIENT, flags, set_id, sequence, 0, version, stamp, loss), payload

    def observation(
        self, regressor: Any, target: Any, weights: Any, flags: int, sequence: int, basis: Basis
    ) -> tuple[bytes, Frame]:
        rows = 1
        if weights is not None or not (payload := self._plain_row(regressor, target)):
            payload, rows = self._any_rows(regressor, target, weights)
            flags |= 0 if weights is None else WEIGHTED
        set_id, version, stamp = basis
        if set_id != self._set_id or not self._may_send:
            set_id, version, stamp = self._checked(basis)
        header = _pack_header(MAGIC, PROTOCOL, _OBSERVATION, flags, set_id, sequence, rows, version, stamp, math.nan)
        return header, payload

    def expected_change(self, names: tuple[str, ...], sequence: int, basis: Basis) -> tuple[bytes, Frame]:
        set_id, version, stamp = self._checked(basis)
        header = _pack_header(MAGIC, PROTOCOL, _EXPECT_CHANGE, 0, set_id, sequence, 0, version, stamp, math.nan)
        return header, self._map.marks(names)

    def _checked(self, basis: Basis) -> Basis:
        if not self._may_send:
            raise Refused(f"a monitor key may read set {quoted(self._name)}, but not feed it", "forbidden")
        return basis if basis[0] == self._set_id else outdated(self._set_id)  # values from before a restart

    def _any_rows(self, regressor: Any, target: Any, weights: Any) -> tuple[Frame, int]:
        regressor = self._map.regressor(regressor)
        payload, rows = observation_payload(regressor, target, weights, self._map.features, self._dtype, self.targets)
        if INPUT_BYTES + payload.nbytes > self._max_bytes:
            most = (self._max_bytes - INPUT_BYTES) * rows // payload.nbytes
            raise Invalid(f"{rows:,} rows are past the limit of {most:,} in one call for this set", "wrong_size")
        return _as_bytes(payload), rows

    def _plain_row(self, regressor: Any, target: Any) -> Frame | None:
        if type(regressor) is _ARRAY and regressor.dtype is self._dtype and regressor.shape == self._plain_row_shape:
            if self._takes_one_double and isinstance(target, float):
                return regressor.tobytes() + _pack_double(target)
            if type(target) is _ARRAY and target.dtype is self._dtype and target.shape == (self.targets,):
                return regressor.tobytes() + target.tobytes()
        return None

    def _plain_by_name(self, gradient: Any) -> bytes | None:
        if type(gradient) is not dict or len(gradient) != len(self._plain_params):
            return None
        parts = []
        try:
            for param, shape, pack in self._plain_params:
                kind = type(part := gradient[param])
                if kind in _SCALARS:
                    parts.append(pack(part))
                elif kind is _ARRAY and part.dtype is self._dtype and part.shape == shape:
                    parts.append(part.tobytes())
                elif kind is list and part and type(part[0]) in _SCALARS:
                    parts.append(pack(*part))
                else:
                    return None
        except (KeyError, OverflowError, struct.error):
            return None
        return b"".join(parts)


def _as_bytes(flat: np.ndarray) -> Frame:
    return flat.tobytes() if flat.nbytes <= _LONGEST_COPIED else flat.data.cast("B")


def _one_number(loss: object) -> float:
    try:
        return float(loss.item() if hasattr(loss, "item") else loss)  # type: ignore[arg-type]
    except (TypeError, ValueError, RuntimeError):
        raise Invalid(f"the loss must be one number, not {quoted(loss)}") from None
