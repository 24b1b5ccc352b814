"""How sure some values are, as snapshots, files and requests carry it."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BeforeValidator

from adaptd.protocol.errors import Invalid, quoted
from adaptd.protocol.layout import Layout
from adaptd.protocol.limits import MAX_RLS_ELEMENTS
from adaptd.schema.checked import Checked, Name, Numbers, distinct_names

_ROUNDING = 1e-6  # by which a correlation matrix that went through text may be off


class Uncertainty(NamedTuple):
    """The uncertainty of a flat vector of values, in their declared units. The std is NaN where it is unknown."""

    std: np.ndarray
    correlation: np.ndarray | None = None  # None where the elements are independent

    def of(self, indices: np.ndarray) -> "Uncertainty":
        correlation = None if self.correlation is None else self.correlation[np.ix_(indices, indices)]
        return Uncertainty(self.std[indices], correlation)

    def widened(self, distance: np.ndarray) -> "Uncertainty":
        """With each element's squared `distance` added to its variance."""
        std, correlation = np.hypot(self.std, distance), self.correlation
        if correlation is not None:
            correlation = correlation * np.outer(self.std / std, self.std / std)
            np.fill_diagonal(correlation, 1.0)
        return Uncertainty(std, correlation)

    def moved(self, source: Layout, target: Layout, names: Sequence[str]) -> "Uncertainty | None":
        """The uncertainty of the parameters in `names`, in the order of another layout."""
        table = self.table(source, names)
        return UncertaintyTable.model_construct(**table).placed(target) if table else None

    def table(self, layout: Layout, names: Sequence[str] | None = None) -> dict[str, Any] | None:
        """As `UncertaintyTable` takes it, for those of `names` whose std is known."""
        fields = {name: layout.fields[name] for name in (layout.fields if names is None else names)}
        fields = {name: field for name, field in fields.items() if not np.isnan(field.of(self.std)).any()}
        if not fields:
            return None
        chosen = self.of(np.concatenate([np.arange(field.start, field.stop) for field in fields.values()]))
        return {"std": {name: field.of(self.std) for name, field in fields.items()}, "correlation": chosen.correlation}


class UncertaintyTable(Checked):
    std: Annotated[dict[Name, Numbers], BeforeValidator(distinct_names)]
    correlation: Numbers | None = None  # of all the elements in `std`, in that order

    def placed(self, layout: Layout) -> Uncertainty:
        """In the order of `layout`, or raises `Invalid`. What the layout lacks is left out."""
        places: list[int] = []
        rows: list[int] = []
        std, count = np.full(layout.size, np.nan), 0
        for name, given in self.std.items():
            if not np.all((np.asarray(given) >= 0) & np.isfinite(given)):
                raise Invalid(f"the std of {quoted(name)} must be finite and not negative")
            if field := layout.fields.get(name):
                layout.scatter({name: given}, std)
                places += range(field.start, field.stop)
                rows += range(count, count + np.size(given))
            count += np.size(given)
        if self.correlation is None:
            return Uncertainty(std)
        matrix = np.atleast_2d(self.correlation).astype(float)
        if matrix.shape != (count, count):
            raise Invalid(
                f"the correlation needs shape ({count}, {count}) for the elements with a std, not {matrix.shape}"
            )
        if layout.size > MAX_RLS_ELEMENTS or count > MAX_RLS_ELEMENTS:
            return Uncertainty(std)  # no estimator uses the correlations of so many elements
        valid = np.allclose(matrix, matrix.T, atol=_ROUNDING) and np.allclose(np.diagonal(matrix), 1, atol=_ROUNDING)
        if not (valid and np.isfinite(matrix).all() and np.linalg.eigvalsh(matrix)[0] > -count * 1e3 * _ROUNDING):
            raise Invalid("the correlation must be symmetric and positive, with ones on its diagonal")
        correlation = np.eye(layout.size)
        correlation[np.ix_(places, places)] = matrix[np.ix_(rows, rows)]
        return Uncertainty(std, correlation)


def placed(table: UncertaintyTable | None, layout: Layout) -> Uncertainty | None:
    return table.placed(layout) if table else None
