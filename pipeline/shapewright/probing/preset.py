"""Formats the groups, specs and habits found in a live env as the YAML of an env preset."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from shapewright.component import EnvSource
from shapewright.config.snapshot import as_flow_yaml
from shapewright.probing.audit import Audit
from shapewright.probing.varying import SizeId, Varied
from shapewright.shapes import Spec
from shapewright.shapes.declaring import as_yaml
from shapewright.shapes.keys import STATE, is_observation, nested, under

_LONGEST_SIDE = 84
_LARGEST_STATE = 10_000
_PLAIN = re.compile(r"(?!(?i:true|false|yes|no|on|off|null|none)$)[A-Za-z_][\w./-]*")


class Preset:
    def __init__(
        self, library: str, source: EnvSource, varied: Varied, audit: Audit, *, state_fails: bool
    ) -> None:
        self._library, self._source, self._varied = library, source, varied
        self._survey, self._audit = varied.survey, audit
        state = [spec.width for key, spec in self._survey.specs.items() if under(key, STATE)]
        too_large = "is too large to be worth storing" if sum(state) > _LARGEST_STATE else ""
        self._drops_state = "fails during play" if state_fails else too_large
        self._specs = self._survey.specs
        if self._drops_state:
            self._specs = {key: spec for key, spec in self._specs.items() if not under(key, STATE)}
        self._dims: dict[str, str] = {}
        self._group_of_arg: dict[str, str] = {}
        """Maps an env argument to the group whose number of agents it sets."""
        for (key, group, _), formula in varied.formulas.items():
            for name in varied.base:
                if key == "agents" and formula and formula.coefficients == {(name,): 1}:
                    self._group_of_arg[name] = group
        self._names = {name: f"${{env.args.{name}}}" for name in varied.base}
        self._names |= {name: f"${{agents.{group}}}" for name, group in self._group_of_arg.items()}

    def text(self) -> str:
        specs = list(self._specs_section())  # fills `self._dims`
        dims = [f"  {name}: {text}" for name, text in self._dims.items()]
        dims = ["dims:", *dims] if dims else []
        sections = [self._agents(), self._env(), dims, specs, self._transforms()]
        header = "# @package _global_\n"
        if points := self._varied.points:
            header += f"# The formulas hold at {points} values of {', '.join(self._varied.base)}.\n"
        return header + "\n\n".join(filter(None, map("\n".join, sections))) + "\n"

    def _agents(self) -> Iterator[str]:
        yield "agents:"
        for group, count in self._survey.agents.items():
            place = ("agents", group, 0)
            text = None if group in self._group_of_arg.values() else self._formula(place)
            yield f"  {group}: {text or count}{self._remark([place])}"

    def _env(self) -> Iterator[str]:
        source, varied = self._source, self._varied
        yield f"env:\n  library: {self._library}"
        yield f"  id: {_scalar(source.id)}" if source.id else f"  target: {source.target}"
        if source.turn_based:
            yield "  turn_based: true"
        for name, (value, reason) in self._audit.options.items():
            yield f"  {name}: {json.dumps(value)}  # {reason}"
        yield from (f"  # {remark}" for remark in self._audit.remarks)
        if source.args:
            yield "  args:"
        for name, value in source.args.items():
            text = self._names[name] if name in self._group_of_arg else _scalar(value)
            yield f"    {_scalar(name)}: {text}"
        if source.wrappers:
            yield "  wrappers:"
        for wrapper in source.wrappers:
            args = f", args: {as_flow_yaml(wrapper.args)}" if wrapper.args else ""
            yield f"    - {{target: {wrapper.target}{args}}}"
        if all(varied.formulas.values()):
            used = {name for f in varied.formulas.values() if f for name in f.arguments}
            if free := [name for name in varied.base if name not in used]:
                yield f"  shape_free_args: [{', '.join(free)}]"
        if len(patterns := self._survey.patterns) > 1:
            yield "  groups:"
            yield from (f"    {group}: {json.dumps(glob)}" for group, glob in patterns.items())

    def _specs_section(self) -> Iterator[str]:
        yield "specs:"
        opened: tuple[str, ...] = ()
        order = [*self._survey.agents, STATE]
        for key in sorted(self._specs, key=lambda key: order.index(nested(key)[0])):
            *parents, name = nested(key)
            for depth in range(len(parents)):
                if tuple(parents[: depth + 1]) != opened[: depth + 1]:
                    yield f"{'  ' * (depth + 1)}{_scalar(parents[depth])}:"
            opened = tuple(parents)
            yield f"{'  ' * (len(parents) + 1)}{_scalar(name)}: {self._spec(key)}"
        if self._drops_state:
            yield f"  # The env also has a state, which {self._drops_state}."

    def _spec(self, key: str) -> str:
        spec = self._specs[key]
        names = _axis_names(spec) if is_observation(key) else [None] * len(spec.features)
        classes = self._sizes(key, "classes", spec.classes, ["classes"] * len(spec.classes))
        fields: dict[str, Any] = {"n": classes[0] if classes else None, "nvec": classes}
        if not spec.kind.startswith("multi_"):
            sizes = self._sizes(key, "shape", spec.feature_shape, [n or "size" for n in names])
            fields["shape"] = [
                size if name in (None, size) else {name: size}
                for name, size in zip(names, sizes, strict=True)
            ]
        remark = self._remark([place for place in self._varied.formulas if place[0] == key])
        if "row" in names:
            remark += "  # call `row` `entity` if the rows are a set"
        return as_yaml(spec, **fields) + remark

    def _sizes(self, key: str, part: str, sizes: Sequence[int], names: list[str]) -> list[Any]:
        """Returns `sizes` for the YAML. One that depends on env arguments becomes a `dims` name."""
        owner = re.sub(r"\W", "_", nested(key)[0])
        result: list[Any] = list(sizes)
        for index, name in enumerate(names):
            if text := self._formula((key, part, index)):
                numbered = (f"{owner}_{name}_{n}" for n in range(2, len(self._dims) + 3))
                dims = [name, f"{owner}_{name}", *numbered]
                result[index] = next(d for d in dims if self._dims.setdefault(d, text) == text)
        return result

    def _formula(self, place: SizeId) -> str | None:
        formula = self._varied.formulas.get(place)
        return formula.text(self._names) if formula and formula.arguments else None

    def _remark(self, places: list[SizeId]) -> str:
        fits = all(self._varied.formulas.get(place, True) for place in places)
        return "" if fits else "  # no formula fits: this holds for these arguments only"

    def _transforms(self) -> list[str]:
        observations = {key: spec for key, spec in self._specs.items() if is_observation(key)}
        grids = {key: spec for key, spec in observations.items() if "height" in _axis_names(spec)}
        shrunk: dict[tuple[int, ...], list[str]] = {}
        for key, spec in grids.items():
            sizes = dict(zip(_axis_names(spec), spec.feature_shape, strict=True))
            sides = sizes["height"], sizes["width"]
            if max(sides) > _LONGEST_SIDE and spec.kind == "continuous":
                size = tuple(max(1, side * _LONGEST_SIDE // max(sides)) for side in sides)
                shrunk.setdefault(size, []).append(key)
        items = [
            f"resize, height: {height}, width: {width}"
            + (f", keys: [{', '.join(keys)}]" if len(keys) < len(grids) else "")
            for (height, width), keys in shrunk.items()
        ]
        if any(spec.dtype == "uint8" for spec in grids.values()):
            items.append("to_image")
        if any(spec.dtype == "float64" for spec in observations.values()):
            items.append("cast, dtype: float32")
        return ["transforms:", *(f"  - {{type: {item}}}" for item in items)] if items else []


def _axis_names(spec: Spec) -> list[str | None]:
    """Guesses axis names from sizes. Only `probe` guesses, as the user can edit the result."""
    shape = spec.feature_shape
    if spec.kind not in ("continuous", "binary"):
        return [None] * len(shape)
    match shape:
        case (_,):
            return ["feature"]
        case (rows, columns):
            is_picture = spec.dtype == "uint8" and min(rows, columns) >= 16
            return ["height", "width"] if is_picture else ["row", "feature"]
        case (first, _, last):
            is_first = first <= 4 < last
            return ["channel", "height", "width"] if is_first else ["height", "width", "channel"]
    return [None] * len(shape)


def _scalar(value: Any) -> str:
    return value if isinstance(value, str) and _PLAIN.fullmatch(value) else as_flow_yaml(value)
