"""Converts one group's dataset rows to numpy records with the specs' shapes and dtypes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np

from shapewright.dataset.conversion import Converter, first_row, to_array
from shapewright.dataset.records import INTEGER_COLUMNS, METADATA, UNKNOWN, is_done
from shapewright.dataset.rows import OBS_COLUMNS, DataFile, Rows, key_prefix, renaming_help
from shapewright.diagnostics import Diagnostic, Fault, listing
from shapewright.diagnostics.run_codes import DATA_DIFFERS, UNVERIFIED
from shapewright.envs.values import Array, WrongValueError
from shapewright.plan import COLUMNS, DataSource
from shapewright.shapes import Kind, Spec, Specs
from shapewright.shapes.declaring import as_yaml
from shapewright.shapes.keys import following, group_of, under
from shapewright.shapes.padding import is_padding_mask

_FLAG = Converter("flag", Spec.flag())
_INTEGER = Converter("integer", Spec("continuous", "int64", low=0))
_MISSING_COLUMN_HELP = {
    "state": "if the data has no global state, remove the declaration with `~specs.state`",
    "acting": "give `acting` and `new_acting`, or neither if there are only the mover's rows",
    "dones": "give either `dones`, or `terminateds` and `truncateds`; or set `dataset.episode_end` "
    "to `terminated` if the task itself ends the episodes, or to `truncated` if they are cut off",
}
_PADDING_HELP = (
    "with `agent_sizes`, a dataset holds each agent's values padded to the declared shape: "
    "pad them, or give agents of different sizes their own groups with `dataset.policies`"
)


@dataclass(eq=False)
class _ColumnError(Exception):
    message: str
    help: str | None = None
    missing_column: str = ""


class GroupColumns:
    """Converts a group's file columns to a structured array, with a field for each tensor key."""

    def __init__(self, group: str, specs: Specs, source: DataSource) -> None:
        self._group, self._source = group, source
        specs = {key: spec.over() for key, spec in specs.items() if group_of(key) in (None, group)}
        self.keys_by_column = {
            column: keys
            for column in OBS_COLUMNS
            if (keys := [key for key in specs if under(key, key_prefix(column, group))])
        }
        obs_keys = [key for keys in self.keys_by_column.values() for key in keys]
        mask = f"{group}.action_mask"
        self._needs_mask = mask in specs and not is_padding_mask(mask, specs[mask])
        fields = {name: specs[key] for key in obs_keys for name in (key, following(key))}
        fields |= {key: specs[key] for key in (f"{group}.action", following(f"{group}.reward"))}
        self._converters = {key: Converter(key, spec) for key, spec in fields.items()}
        self.dtype = np.dtype([(k, spec.dtype, spec.feature_shape) for k, spec in fields.items()])
        self.first: dict[str, Array] = {}
        """By key, the value in the dataset's first row, unconverted, for the shape trace."""
        self.file_specs: dict[str, Spec] = {}
        self._may_be_normalised = False
        """True once actions were read that could be either in env units or scaled to [-1, 1]."""
        self._exceeds_unit_range = False

    def convert(self, file: DataFile, rows: Rows) -> Iterator[tuple[Rows, Array, Array]]:
        """Yields `(rows, their values as a structured array, their METADATA)`, usually once.

        If conversion fails, each half is tried alone. This finds the first bad row, and lets a
        file mix encodings, such as indices and one-hots.
        """
        try:
            self._unconverted: dict[str, tuple[Any, Spec | None, Kind]] = {}
            records, meta = self._records(rows), self._metadata(rows.columns)
            if meta["is_turn"].any():
                records[f"{self._group}.acting"] = True
                records[following(f"{self._group}.acting")] = ~is_done(meta)
            if self._needs_mask:
                self._check_legal(records, meta)
        except _ColumnError as error:
            if len(rows) == 1:
                message, fix, missing = error.message, error.help, error.missing_column
                if missing and (others := [name for name in rows.names if name not in COLUMNS]):
                    message = f"the column `{file.name_of(missing)}` is missing"
                    fix = "; or ".join(filter(None, [fix, renaming_help(missing, others)]))
                raise file.mismatch(message, rows.places[0], fix) from None
        else:
            for key, unconverted in self._unconverted.items():
                if key not in self.first:
                    self.first[key], self.file_specs[key] = first_row(*unconverted)
            yield rows, records, meta
            return
        yield from self.convert(file, rows[: len(rows) // 2])
        yield from self.convert(file, rows[len(rows) // 2 :])

    def check_action_units(self, *, is_whole: bool) -> Iterator[Diagnostic]:
        """Raises a Fault if it is unclear whether actions are in env units or scaled to [-1, 1].

        If only the dataset's first rows were read (`is_whole` is False), yields a warning instead.
        """
        if self._may_be_normalised and not self._exceeds_unit_range:
            group = self._group
            message = f"the actions of `{group}` all lie in [-1, 1], so they may be normalised"
            fix = "set `dataset.actions` to `normalised`, or to `env` for the env's own units"
            if is_whole:
                raise Fault(DATA_DIFFERS(message, "dataset.actions", help=fix))
            yield UNVERIFIED(message, "dataset.actions", help=fix)

    def _records(self, rows: Rows) -> Array:
        group, records = self._group, np.zeros(len(rows), self.dtype)
        for new, next_ in (("", ""), ("new_", following(""))):
            mask, has_mask = f"{next_}{group}.action_mask", f"{new}action_mask" in rows.columns
            for column, keys in self.keys_by_column.items():
                if column == "action_mask" and not self._needs_mask:
                    records[mask] = True  # `Dataset` masks the padding, once the agent is known
                    continue
                if column == "action_mask" and not has_mask:
                    continue
                if column == "acting" and self._has_only_movers(rows.columns):
                    continue
                root = next_ + key_prefix(column, group)
                paths = {next_ + key: (next_ + key).removeprefix(root).lstrip(".") for key in keys}
                values = _require(rows.columns, new + column)
                if column == "obs" and self._needs_mask and not has_mask:
                    paths = _paths_with_mask(paths, mask, values[0])
                for key, array in self._leaves(new + column, values, root, paths):
                    records[key] = array
        reward = following(f"{group}.reward")
        records[reward] = self._convert("rewards", _require(rows.columns, "rewards"), reward)
        records[f"{group}.action"] = self._actions(rows)
        return records

    def _has_only_movers(self, columns: Mapping[str, Any]) -> bool:
        """Returns whether the env is turn-based and the data has no rows for waiting agents."""
        return "acting" in self.keys_by_column and not {"acting", "new_acting"} & columns.keys()

    def _leaves(
        self, column: str, values: Any, root: str, paths: Mapping[str, str]
    ) -> Iterator[tuple[str, Array]]:
        """Splits a column, such as a Dict `obs`, into `(key, array)` for each of its tensors.

        `paths` maps each key to its path in the Dict. `root` is the keys' common prefix.
        """
        if list(paths.values()) == [""]:
            yield root, self._convert(column, values, root)
        elif isinstance(values[0], Mapping):
            for key, path in paths.items():
                yield key, self._convert(f"{column}.{path}", _at_path(column, values, path), key)
        else:
            order = sorted(paths, key=lambda key: _gymnasium_order(paths[key], paths.values()))
            widths = [self._converters[key].spec.width for key in order]
            try:
                if (flat := to_array(values)).shape[1:] != (sum(widths),):
                    raise WrongValueError(f"the shape {list(flat.shape[1:])}")
            except WrongValueError as error:
                declared = f"{listing(map(paths.get, order))}, which flatten to [{sum(widths)}]"
                message = f"`{column}` holds {error}, but the specs declare {declared}"
                fix = f"or is the column `{column.replace('obs', 'action_mask')}` missing?"
                expects_mask = "action_mask" in paths.values()
                raise _ColumnError(message, fix if expects_mask else None) from None
            for key, part in zip(order, np.split(flat, np.cumsum(widths)[:-1], 1), strict=True):
                yield key, self._convert(f"{column}.{paths[key]}", part, key)
                del self._unconverted[key]
            self._unconverted[root] = (flat, None, "continuous")

    def _actions(self, rows: Rows) -> Array:
        """Returns the `actions` column in its spec's shape and dtype, and in the env's units."""
        key, values = f"{self._group}.action", _require(rows.columns, "actions")
        spec = self._converters[key].spec
        if spec.kind != "continuous":
            return self._convert("actions", values, key)
        unbounded = Converter(key, replace(spec, low=None, high=None, dtype="float64"))
        actions = self._convert("actions", values, key, unbounded)
        low = np.asarray(-inf if spec.low is None else spec.low)
        high = np.asarray(inf if spec.high is None else spec.high)
        is_normalised = self._source.actions == "normalised" and rows.version is None
        limits = (np.asarray(-1), np.asarray(1)) if is_normalised else (low, high)
        with np.errstate(over="ignore"):
            rounded, least, most = (array.astype(spec.dtype) for array in (actions, *limits))
        outside = (rounded < least) | (rounded > most)
        if outside.any() and not self._source.clip_actions:
            declared = "normalised to [-1, 1]" if is_normalised else as_yaml(spec)
            message = f"`actions` holds the value {actions[outside][0]}, but `{key}` is {declared}"
            fix = "fix `dataset.actions`, or set `dataset.clip_actions` if the env clipped them"
            raise _ColumnError(message, fix)
        if self._source.actions == "auto" and not rows.in_env_units and rows.version is None:
            # With narrower bounds, normalised actions would have fallen outside of them.
            is_wider = ((low < -1) | (high > 1)).any()
            is_bounded = np.isfinite(high - low).all()
            self._may_be_normalised |= bool(is_bounded and (is_wider or outside.any()))
            self._exceeds_unit_range |= bool((np.abs(rounded) > 1).any())
        actions = (low + high) / 2 + (high - low) / 2 * actions if is_normalised else actions
        return self._convert("actions", actions.clip(low, high), key)

    def _check_legal(self, records: Array, meta: Array) -> None:
        """Raises if a row's action mask forbids its action. Sets all-zero masks to all ones."""
        group, count = self._group, len(records)
        action = self._converters[f"{group}.action"].spec
        taken = records[f"{group}.action"].reshape(count, -1)
        legal = records[f"{group}.action_mask"].reshape(count, -1) != 0
        if action.is_index:
            places = taken.astype(np.int64) - action.start + np.cumsum([0, *action.choices[:-1]])
            is_illegal = ~np.take_along_axis(legal, places, 1).all(1)
        else:
            is_illegal = ((taken != 0) & ~legal).any(1)
        acting = records[f"{group}.acting"] if "acting" in self.keys_by_column else True
        if (is_illegal & acting & ~meta["is_absent"]).any():
            raise _ColumnError("`actions` holds an action that its `action_mask` rules out")
        for masks in (records[f"{group}.action_mask"], records[following(f"{group}.action_mask")]):
            masks[~masks.reshape(count, -1).any(1)] = 1

    def _metadata(self, columns: Mapping[str, Any]) -> Array:
        def flag(name: str) -> Array:
            key = following(f"{self._group}.{name}")
            return self._convert(f"{name}s", _require(columns, f"{name}s"), key, _FLAG)[:, 0]

        has_terminated = "terminateds" in columns
        ended = flag("terminated" if has_terminated else "done")
        meta = np.zeros(len(ended), METADATA)
        if "truncateds" in columns:
            meta["truncated"] = flag("truncated")
        if has_terminated and "dones" in columns:
            meta["truncated"] |= flag("done") & ~ended
        meta["terminated"] = ended if has_terminated else ended & ~meta["truncated"]
        meta["is_turn"] = self._has_only_movers(columns)
        meta[list(INTEGER_COLUMNS)] = UNKNOWN
        for name in filter(columns.__contains__, ("is_absent", "episode_starts", *INTEGER_COLUMNS)):
            try:
                convert = _INTEGER if name in INTEGER_COLUMNS else _FLAG
                meta[name] = convert(columns[name])[0].ravel()
            except WrongValueError as error:
                expected = "counts from 0" if name in INTEGER_COLUMNS else "is a flag"
                raise _ColumnError(f"`{name}` holds {error}, but it {expected}") from None
        return meta

    def _convert(self, column: str, values: Any, key: str, by: Converter | None = None) -> Array:
        declared = self._converters.get(key, _FLAG).spec
        try:
            array, kind = (by or self._converters[key])(values)
        except WrongValueError as error:
            message = f"`{column}` holds {error}, but `{key}` is declared as {as_yaml(declared)}"
            is_unpadded = declared.agent_sizes and str(error).startswith("the shape")
            raise _ColumnError(message, _PADDING_HELP if is_unpadded else None) from None
        self._unconverted.setdefault(key, (values, declared, kind))  # actions are converted twice
        return array


def _require(columns: Mapping[str, Any], name: str) -> Any:
    if name not in columns:
        raise _ColumnError(f"the column `{name}` is missing", _MISSING_COLUMN_HELP.get(name), name)
    return columns[name]


def _at_path(column: str, values: Any, path: str) -> list[Any]:
    for name in path.split("."):
        if not all(isinstance(value, Mapping) and name in value for value in values):
            raise _ColumnError(f"`{column}` has no `{path}`, which the specs declare")
        values = [value[name] for value in values]
    return list(values)


def _paths_with_mask(paths: Mapping[str, str], mask: str, first_obs: Any) -> dict[str, str]:
    """Adapts each key's path in a Dict `obs` to RLlib's `observation`/`action_mask` nesting."""
    names = first_obs if isinstance(first_obs, Mapping) else ()
    wrapper = next((name for name in ("observation", "observations") if name in names), "")
    paths = {key: f"{wrapper}.{path}".strip(".") or "observation" for key, path in paths.items()}
    return {mask: "action_mask", **paths}


def _gymnasium_order(path: str, paths: Iterable[str]) -> list[tuple[int, str]]:
    """Returns a sort key that puts a Dict or Tuple space's `path` in Gymnasium's flatten order."""
    names, order = path.split("."), []
    all_names = [other.split(".") for other in paths]
    for depth, name in enumerate(names):
        siblings = {other[depth] for other in all_names if other[:depth] == names[:depth]}
        is_tuple = siblings == set(map(str, range(len(siblings))))
        order.append((int(name) if is_tuple else 0, name))
    return order
