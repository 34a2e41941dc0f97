"""Records the shapes of real tensors next to the shapes that the Plan predicts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NoReturn

from tensordict import TensorDictBase
from torch import Tensor

from shapewright.backend.tensors import dtype_name, leaves
from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn, ignore, once_each
from shapewright.diagnostics.run_codes import TRACE_DIFFERS
from shapewright.plan import Plan
from shapewright.shapes import BATCH, TIME
from shapewright.tracking import Comparison, Sink


class Trace:
    """Checks real shapes and dtypes against the Plan, once per stage and key, and logs both."""

    def __init__(self, plan: Plan, sink: Sink, warn: Warn = ignore) -> None:
        self.warn = once_each(warn)
        """Shows a warning to the user, once for each cause."""
        self.note = sink.note
        self._stages = {stage.name: stage.keys for stage in plan.stages}
        self._unchecked = {name: set(keys) for name, keys in self._stages.items()}
        self._sink = sink
        self._rows: dict[tuple[str, str], Comparison] = {}
        self._is_dirty = False

    def keys(self, stage: str) -> list[str]:
        return list(self._stages[stage])

    def has_observed(self, stage: str, key: str) -> bool:
        return (stage, key) in self._rows

    def rows(self, stage: str) -> list[Comparison]:
        return [row for row in self._rows.values() if row.stage == stage]

    def observe(
        self,
        stage: str,
        data: TensorDictBase | Mapping[str, Tensor],
        keys: Iterable[str] | None = None,
    ) -> None:
        """Raises a Fault if a shape or dtype differs from the Plan. `keys` defaults to all."""
        unchecked = self._unchecked[stage]
        if not unchecked:
            return
        to_check = unchecked if keys is None else unchecked.intersection(keys)
        tensors = leaves(data) if isinstance(data, TensorDictBase) else data
        forms = {k: (tensors[k].shape, dtype_name(tensors[k])) for k in to_check if k in tensors}
        ordered = [key for key in self._stages[stage] if key in to_check]
        rows = [self.record(stage, key, *forms.get(key, (None, None))) for key in ordered]
        for row in rows:
            if not row.ok:
                raise self._fault(row)

    def record(
        self, stage: str, key: str, shape: Sequence[int] | None, dtype: str | None
    ) -> Comparison:
        spec = self._stages[stage][key]
        observed = None if shape is None else tuple(shape)
        if observed and observed[1:] and spec.names[:2] == (BATCH, TIME):
            # A sample of slices is compared as it would be before its padding was trimmed.
            observed = (observed[0], max(observed[1], spec.shape[1]), *observed[2:])
        ok = (observed, dtype) == (spec.shape, spec.dtype)
        row = Comparison(stage, key, spec.names, spec.shape, observed, spec.dtype, dtype, ok)
        self._rows[stage, key] = row
        self._unchecked[stage].discard(key)
        self._is_dirty = True
        return row

    def refuse(
        self, stage: str, key: str, shape: Sequence[int] | None = None, dtype: str | None = None
    ) -> NoReturn:
        """Records a tensor that differs from the Plan, or is missing, and raises its Fault."""
        raise self._fault(self.record(stage, key, shape, dtype))

    def flush(self) -> None:
        """Logs the table of predicted and observed shapes, if it changed since the last flush."""
        if self._is_dirty:
            self._is_dirty = False
            order = [(name, key) for name, keys in self._stages.items() for key in keys]
            self._sink.trace([self._rows[entry] for entry in order if entry in self._rows])

    def _fault(self, row: Comparison) -> Fault:
        spec = self._stages[row.stage][row.key]
        actual = "missing" if row.observed is None else f"{list(row.observed)} {row.observed_dtype}"
        message = f"at `{row.stage}`, `{row.key}` is {actual}, but the Plan has {spec} {spec.dtype}"
        keys = [row.stage] if "transforms." in row.stage else []
        return Fault(TRACE_DIFFERS(message, *keys, sizes=spec.sizes))
