"""Reads one group's rows into records that the specs have sized."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from shapewright.dataset.conversion import Converter, described, first_row, numbers
from shapewright.dataset.marks import POSITIONS
from shapewright.dataset.rows import DataFile, Rows, renaming
from shapewright.diagnostics import listing
from shapewright.diagnostics.data_codes import DATA_DIFFERS
from shapewright.envs.values import Array, WrongValueError
from shapewright.plan import COLUMNS, DataSource
from shapewright.shapes import Kind, Spec, Specs
from shapewright.shapes.declaring import as_yaml
from shapewright.shapes.keys import STATE, following, group_of, under
from shapewright.shapes.padding import is_padding_mask

CARRIED = {"obs": "observation", "action_mask": "action_mask", "acting": "acting", "state": STATE}
"""Columns that have a `new_` twin, and their keys' names."""
_FLAG = Converter("flag", Spec.flag())
_POSITION = Converter("position", Spec("continuous", "int64", low=0))
_HINTS = {
    "state": "if the data has no global state, remove the declaration with `~specs.state`",
    "acting": "give `acting` and `new_acting`, or neither if there are only the mover's rows",
    "dones": "give either `dones`, or `terminateds` and `truncateds`; or set `dataset.episode_end` "
    "to `terminated` if the task itself ends the episodes, or to `truncated` if they are cut off",
}
_PADDING = (
    "with `agent_sizes`, a dataset holds each agent's values padded to the declared shape: "
    "pad them, or give agents of different sizes their own groups with `dataset.policies`"
)


def root_of(column: str, group: str) -> str:
    """The key, or the keys' prefix, that a carried column holds."""
    return STATE if column == "state" else f"{group}.{CARRIED[column]}"


class _MisfitError(Exception):
    def __init__(self, message: str, help: str | None = None, missing: str = "") -> None:
        super().__init__(message)
        self.help, self.missing = help, missing


class Columns:
    """One group's rows, as records.

    A record has a field for each of the group's keys, and for the state.
    """

    def __init__(self, group: str, specs: Specs, source: DataSource) -> None:
        self._group, self._source = group, source
        own = {key: spec.over() for key, spec in specs.items() if group_of(key) in (None, group)}
        self._carried = {
            column: keys
            for column in CARRIED
            if (keys := [key for key in own if under(key, root_of(column, group))])
        }
        mask = f"{group}.action_mask"
        self._is_mask_given = mask in own and not is_padding_mask(mask, own[mask])
        self.carried = [key for keys in self._carried.values() for key in keys]
        fields = {name: own[key] for key in self.carried for name in (key, following(key))}
        fields |= {key: own[key] for key in (f"{group}.action", following(f"{group}.reward"))}
        self._converters = {key: Converter(key, spec) for key, spec in fields.items()}
        self.dtype = np.dtype([(k, spec.dtype, spec.feature_shape) for k, spec in fields.items()])
        self.first: dict[str, Array] = {}
        """The first row of each key, as the file has it."""
        self.forms: dict[str, Spec] = {}
        self.may_be_normalised = False
        """Whether actions were read that would mean something else if they were normalised."""
        self.exceeds_unit_range = False
        """Whether an action beyond [-1, 1] was read, which shows that they are not normalised."""

    def read(self, file: DataFile, rows: Rows) -> Iterator[tuple[Rows, Array, dict[str, Array]]]:
        """Gives rows with their records, and with their flags and positions.

        What does not convert as a whole is halved. That finds the first row at fault, and also
        lets each line have a form of its own.
        """
        try:
            self._seen: dict[str, tuple[Any, Spec | None, Kind]] = {}
            records, marks = self._records(rows), self._marks(rows.columns)
            self._settle_moves(records, marks)
        except _MisfitError as error:
            if len(rows) == 1:
                message, fix = str(error), error.help
                if (name := error.missing) and (
                    others := [n for n in rows.names if n not in COLUMNS]
                ):
                    message = f"the column `{file.name_of(name)}` is missing"
                    fix = "; or ".join(filter(None, [fix, renaming(name, others)]))
                raise file.fault(message, *rows.places[0], code=DATA_DIFFERS, help=fix) from None
        else:
            for key, (values, spec, kind) in self._seen.items():
                if key not in self.first:
                    self.first[key] = first_row(values)
                    self.forms[key] = described(self.first[key], spec, kind)
            yield rows, records, marks
            return
        yield from self.read(file, rows[: len(rows) // 2])
        yield from self.read(file, rows[len(rows) // 2 :])

    def _records(self, rows: Rows) -> Array:
        group, records = self._group, np.zeros(len(rows), self.dtype)
        for prefix, moved in (("", str), ("new_", following)):
            for column, keys in self._carried.items():
                if column == "action_mask" and not self._is_mask_given:
                    records[moved(keys[0])] = True  # until the rows have seats
                    continue
                if column == "action_mask" and prefix + column not in rows.columns:
                    continue
                if column == "acting" and self._are_turns(rows.columns):
                    continue
                root = moved(root_of(column, group))
                leaves = {key: key.removeprefix(root).lstrip(".") for key in map(moved, keys)}
                values = _column(rows.columns, prefix + column)
                if column == "obs" and self._lacks_mask(rows, prefix):
                    leaves = _beside_mask(leaves, moved(f"{group}.action_mask"), values[0])
                for key, array in self._leaves(prefix + column, values, root, leaves):
                    records[key] = array
        reward = following(f"{group}.reward")
        records[reward] = self._converted("rewards", _column(rows.columns, "rewards"), reward)
        records[f"{group}.action"] = self._actions(rows)
        return records

    def _are_turns(self, columns: Mapping[str, Any]) -> bool:
        """Whether the run is turn-based, and the rows are only those of the agent that moves."""
        return "acting" in self._carried and not {"acting", "new_acting"} & columns.keys()

    def _settle_moves(self, records: Array, marks: Mapping[str, Array]) -> None:
        """Fills in who is on turn where the rows do not say, and checks that moves are legal."""
        acting = f"{self._group}.acting"
        if marks["is_turn"].any():
            records[acting] = True
            records[following(acting)] = ~(marks["terminated"] | marks["truncated"])
        if self._is_mask_given:
            moves = records[acting] if "acting" in self._carried else True
            self._check_legal(records, moves & ~marks["is_absent"])

    def _lacks_mask(self, rows: Rows, prefix: str) -> bool:
        return self._is_mask_given and f"{prefix}action_mask" not in rows.columns

    def _leaves(
        self, column: str, values: Any, root: str, leaves: Mapping[str, str]
    ) -> Iterator[tuple[str, Array]]:
        """`leaves` has each key's path within a value. A Dict comes as it is, or flattened."""
        if list(leaves.values()) == [""]:
            yield root, self._converted(column, values, root)
        elif isinstance(values[0], Mapping):
            for key, path in leaves.items():
                yield key, self._converted(f"{column}.{path}", _picked(column, values, path), key)
        else:
            order = sorted(leaves, key=lambda key: _as_gymnasium(leaves[key], leaves.values()))
            widths = [self._converters[key].spec.width for key in order]
            try:
                if (flat := numbers(values)).shape[1:] != (sum(widths),):
                    raise WrongValueError(f"the shape {list(flat.shape[1:])}")
            except WrongValueError as error:
                parts = listing(leaves[key] for key in order)
                declared = f"{parts}, which flatten to [{sum(widths)}]"
                twin = column.replace("obs", "action_mask")
                fix = (
                    f"or is the column `{twin}` missing?"
                    if "action_mask" in leaves.values()
                    else None
                )
                raise _MisfitError(
                    f"`{column}` holds {error}, but the specs declare {declared}", fix
                ) from None
            for key, part in zip(order, np.split(flat, np.cumsum(widths)[:-1], 1), strict=True):
                yield key, self._converted(f"{column}.{leaves[key]}", part, key)
                del self._seen[key]
            self._seen[root] = (flat, None, "continuous")

    def _actions(self, rows: Rows) -> Array:
        key, values = f"{self._group}.action", _column(rows.columns, "actions")
        spec = self._converters[key].spec
        if spec.kind != "continuous":
            return self._converted("actions", values, key)
        free = Converter(key, replace(spec, low=None, high=None, dtype="float64"))
        actions = self._converted("actions", values, key, free)
        low = np.asarray(-inf if spec.low is None else spec.low)
        high = np.asarray(inf if spec.high is None else spec.high)
        is_scaled = self._source.actions == "normalised" and rows.version is None
        least, most = (np.asarray(-1), np.asarray(1)) if is_scaled else (low, high)
        with np.errstate(over="ignore"):
            rounded, least, most = (each.astype(spec.dtype) for each in (actions, least, most))
        if not self._source.clip_actions and (wrong := (rounded < least) | (rounded > most)).any():
            declared = "normalised to [-1, 1]" if is_scaled else as_yaml(spec)
            raise _MisfitError(
                f"`actions` holds the value {actions[wrong][0]}, but `{key}` is {declared}",
                "mend `dataset.actions`, or set `dataset.clip_actions` if the env clipped them",
            )
        if self._source.actions == "auto" and not rows.in_env_units:
            # Within narrower bounds, normalised actions would have been refused above or clipped.
            is_wider = ((low < -1) | (high > 1)).any()
            is_clipped = ((rounded < least) | (rounded > most)).any()
            is_bounded = np.isfinite(high - low).all()
            self.may_be_normalised |= bool(is_bounded and (is_wider or is_clipped))
            self.exceeds_unit_range |= bool((np.abs(rounded) > 1).any())
        actions = (low + high) / 2 + (high - low) / 2 * actions if is_scaled else actions
        seen = self._seen[key]
        result = self._converted("actions", actions.clip(low, high), key)
        self._seen[key] = seen
        return result

    def _check_legal(self, records: Array, moves: Array) -> None:
        group, count = self._group, len(records)
        action = self._converters[f"{group}.action"].spec
        taken = records[f"{group}.action"].reshape(count, -1)
        legal = records[f"{group}.action_mask"].reshape(count, -1) != 0
        if action.is_index:
            places = taken.astype(np.int64) - action.start + np.cumsum([0, *action.choices[:-1]])
            is_illegal = ~np.take_along_axis(legal, places, 1).all(1)
        else:
            is_illegal = ((taken != 0) & ~legal).any(1)
        if (is_illegal & moves).any():
            raise _MisfitError("`actions` holds an action that its `action_mask` rules out")
        # As with a live env, an agent that has no move to make may make any.
        for masks in (records[each(f"{group}.action_mask")] for each in (str, following)):
            masks[~masks.reshape(count, -1).any(1)] = 1

    def _marks(self, columns: Mapping[str, Any]) -> dict[str, Array]:
        def flags(column: str, name: str) -> Array:
            key = following(f"{self._group}.{name}")
            return self._converted(column, _column(columns, column), key, _FLAG)[:, 0]

        is_new = "terminateds" in columns
        ended = flags("terminateds", "terminated") if is_new else flags("dones", "done")
        cut = flags("truncateds", "truncated") if "truncateds" in columns else ended & False
        if is_new and "dones" in columns:
            cut = cut | (flags("dones", "done") & ~ended)
        marks = {"terminated": ended if is_new else ended & ~cut, "truncated": cut}
        marks["is_turn"] = np.full(len(ended), self._are_turns(columns))
        for name, mark in (("is_absent", "is_absent"), ("episode_starts", "is_start")):
            try:
                marks[mark] = _FLAG(columns[name])[0][:, 0] if name in columns else ended & False
            except WrongValueError as error:
                raise _MisfitError(f"`{name}` holds {error}, but it is a flag") from None
        for name in filter(columns.__contains__, POSITIONS):
            try:
                marks[name] = _POSITION(columns[name])[0]
            except WrongValueError as error:
                raise _MisfitError(f"`{name}` holds {error}, but it counts from 0") from None
        return marks

    def _converted(self, column: str, values: Any, key: str, by: Converter | None = None) -> Array:
        declared = self._converters.get(key, _FLAG).spec
        try:
            array, kind = (by or self._converters[key])(values)
        except WrongValueError as error:
            message = f"`{column}` holds {error}, but `{key}` is declared as {as_yaml(declared)}"
            is_unpadded = declared.agent_sizes and str(error).startswith("the shape")
            raise _MisfitError(message, _PADDING if is_unpadded else None) from None
        self._seen[key] = (values, declared, kind)
        return array


def _column(columns: Mapping[str, Any], name: str) -> Any:
    if name not in columns:
        raise _MisfitError(f"the column `{name}` is missing", _HINTS.get(name), name)
    return columns[name]


def _picked(column: str, values: Any, path: str) -> list[Any]:
    for name in path.split("."):
        if not all(isinstance(value, Mapping) and name in value for value in values):
            raise _MisfitError(f"`{column}` has no `{path}`, which the specs declare")
        values = [value[name] for value in values]
    return list(values)


def _beside_mask(leaves: Mapping[str, str], mask: str, first: Any) -> dict[str, str]:
    """Without a column of its own, the mask lies in a Dict observation, as RLlib has it."""
    held = first if isinstance(first, Mapping) else ()
    wrapper = next((name for name in ("observation", "observations") if name in held), "")
    paths = {key: f"{wrapper}.{path}".strip(".") or "observation" for key, path in leaves.items()}
    return {mask: "action_mask", **paths}


def _as_gymnasium(path: str, paths: Iterable[str]) -> list[tuple[int, str]]:
    """Sorts a Dict's keys by their text, and a Tuple's, which count from 0, by their number."""
    names, order = path.split("."), []
    every = [each.split(".") for each in paths]
    for depth, name in enumerate(names):
        siblings = {each[depth] for each in every if each[:depth] == names[:depth]}
        is_tuple = siblings == set(map(str, range(len(siblings))))
        order.append((int(name) if is_tuple else 0, name))
    return order
