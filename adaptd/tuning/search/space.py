"""The coordinates in which a search moves. The start is 0, and 1 is an element's `std`, or a quarter of its range."""

import numpy as np

from adaptd.display.values import subscript
from adaptd.schema.params import STD_RANGE, largest_value
from adaptd.schema.sets import SetSpec

_DECADES = 100.0  # a positive range whose ends differ by this factor is searched by ratios


def per_element(spec: SetSpec, key: str) -> np.ndarray:
    """One setting of every element. NaN where it is not given."""
    given = ((getattr(param, key), param.size) for param in spec.params.values())
    return np.concatenate([np.broadcast_to(np.ravel(np.array(value, float)), size) for value, size in given])


def _inside(values: np.ndarray, low: np.ndarray, high: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The values clipped to the bounds and converted to `dtype`, without rounding across a bound."""
    largest = largest_value(dtype)
    rounded = np.clip(values, np.maximum(low, -largest), np.minimum(high, largest)).astype(dtype)
    rounded = np.where(rounded < low, np.nextafter(rounded, dtype.type(np.inf)), rounded)
    return np.where(rounded > high, np.nextafter(rounded, dtype.type(-np.inf)), rounded)


class Space:
    """*Values* are a whole set's, in declared units. A *point* has one coordinate for each element that is free."""

    def __init__(self, spec: SetSpec, start: np.ndarray | None = None, frozen: np.ndarray | None = None) -> None:
        self.spec, self.layout = spec, spec.layout
        low, high = per_element(spec, "min"), per_element(spec, "max")
        self.start = _inside(per_element(spec, "init") if start is None else start, low, high, spec.numpy_dtype)
        self.free = (low < high) & (True if frozen is None else ~frozen)
        self.size = int(self.free.sum())
        self._min, self._max, first = low[self.free], high[self.free], self.start[self.free].astype(float)
        std, scale, log = (per_element(spec, key)[self.free] for key in ("std", "scale", "log"))

        # A wide positive range is searched in log(value + shift). The shift is the start if the range begins at 0.
        least, largest = np.where(self._min == 0, first, self._min), largest_value(spec.numpy_dtype)
        wide = (least > 0) & (self._max / _DECADES >= least) & (self._max < largest)
        self._by_ratio = (log == 1) | wide
        self._shift = np.where(wide & (log != 1) & (self._min == 0), first, 0.0)
        self._origin = self._stretched(first)
        with np.errstate(over="ignore", invalid="ignore"):
            ends = [self._stretched(np.where(abs(end) < largest, end, end * np.inf)) for end in (self._min, self._max)]
        span = ends[1] - ends[0]
        std = np.where(self._by_ratio & (log != 1), np.log1p(std / np.where(wide, first + self._shift, 1.0)), std)
        self._unit = np.where(span < STD_RANGE[1], span / 4, np.where(self._by_ratio, 1.0, scale))
        self._unit = np.where(std > 0, np.fmin(std, span), self._unit)
        self.low, self.high = ((end - self._origin) / self._unit for end in ends)

    def values(self, point: np.ndarray) -> np.ndarray:
        """In the set's type, and inside its bounds."""
        stretched = self._origin + point * self._unit
        with np.errstate(over="ignore"):
            exact = np.where(self._by_ratio, np.exp(stretched) - self._shift, stretched)
        exact = np.where(point <= self.low, self._min, np.where(point >= self.high, self._max, exact))
        moved = _inside(exact, self._min, self._max, self.start.dtype)
        values = self.start.copy()
        values[self.free] = np.where(point == 0, self.start[self.free], moved)
        return values

    def point(self, values: np.ndarray) -> np.ndarray:
        return (self._stretched(values[self.free].astype(float)) - self._origin) / self._unit

    def clip(self, points: np.ndarray) -> np.ndarray:
        return np.clip(points, self.low, self.high)

    def slope(self, point: np.ndarray) -> np.ndarray:
        """How fast each free element's value changes with its coordinate."""
        return self._unit * np.where(self._by_ratio, self.values(point)[self.free] + self._shift, 1.0)

    def names(self) -> list[str]:
        """Of the free elements, such as "kp[1]"."""
        fields = self.layout.fields.items()
        every = [name + subscript(field.shape, i) for name, field in fields for i in range(field.stop - field.start)]
        return [name for name, free in zip(every, self.free, strict=True) if free]

    def _stretched(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self._by_ratio, np.log(values + self._shift), values)
