"""Writes what was found as a preset."""

import json
import re
from collections.abc import Iterator
from typing import Any

from shapewright.component import EnvSource
from shapewright.config.keys import as_flow
from shapewright.probing.audit import Audit
from shapewright.probing.varying import Allocator, Varied
from shapewright.shapes import Spec
from shapewright.shapes.declaring import as_yaml
from shapewright.shapes.keys import STATE, is_observation, nested, under

_LONGEST_SIDE = 84
_LARGEST_STATE = 10_000
_PLAIN = re.compile(r"(?!(?i:true|false|yes|no|on|off|null|none)$)[A-Za-z_][\w./-]*")


class Preset:
    """The YAML text that declares a surveyed env."""

    def __init__(
        self,
        library: str,
        source: EnvSource,
        found: Varied,
        audit: Audit,
        *,
        state_fails: bool = False,
    ) -> None:
        self._library, self._source, self._found = library, source, found
        self._survey, self._audit = found.survey, audit
        state = [spec.width for key, spec in self._survey.specs.items() if under(key, STATE)]
        too_large = "is too large to be worth storing" if sum(state) > _LARGEST_STATE else ""
        self._drops_state = "fails during play" if state_fails else too_large
        self._specs = {
            key: spec
            for key, spec in self._survey.specs.items()
            if not (self._drops_state and under(key, STATE))
        }
        self._dims: dict[str, str] = {}
        self._ties = {
            next(iter(formula.arguments)): place[1]
            for place, formula in found.formulas.items()
            if place[0] == "agents"
            and formula
            and list(formula.coefficients.items()) in [[((n,), 1)] for n in found.base]
        }
        """The arguments that are a group's count, and that group."""
        self._names = {
            name: f"${{agents.{self._ties[name]}}}"
            if name in self._ties
            else f"${{env.args.{name}}}"
            for name in found.base
        }

    def text(self) -> str:
        specs = list(self._specs_section())
        dims = ["dims:", *(f"  {name}: {text}" for name, text in self._dims.items())]
        sections = [
            self._agents(),
            self._env(),
            dims if self._dims else [],
            specs,
            self._transforms(),
        ]
        header = "# @package _global_\n"
        if points := self._found.points:
            header += f"# The formulas hold at {points} values of {', '.join(self._found.base)}.\n"
        return header + "\n\n".join(filter(None, map("\n".join, sections))) + "\n"

    def _agents(self) -> Iterator[str]:
        yield "agents:"
        for group, count in self._survey.agents.items():
            place = ("agents", group, 0)
            text = None if group in self._ties.values() else self._formula(place)
            yield f"  {group}: {text or count}{self._remark([place])}"

    def _env(self) -> Iterator[str]:
        source, found = self._source, self._found
        yield f"env:\n  library: {self._library}"
        yield f"  id: {_scalar(source.id)}" if source.id else f"  target: {source.target}"
        yield from ["  turn_based: true"] * source.turn_based
        for name, (value, reason) in self._audit.options.items():
            yield f"  {name}: {json.dumps(value)}  # {reason}"
        yield from (f"  # {remark}" for remark in self._audit.remarks)
        yield from ["  args:"] * bool(source.args)
        for name, value in source.args.items():
            text = self._names[name] if name in self._ties else _scalar(value)
            yield f"    {_scalar(name)}: {text}"
        yield from ["  wrappers:"] * bool(source.wrappers)
        for each in source.wrappers:
            args = f", args: {as_flow(each.args)}" if each.args else ""
            yield f"    - {{target: {each.target}{args}}}"
        if all(found.formulas.values()):
            used = {
                name for formula in found.formulas.values() if formula for name in formula.arguments
            }
            if free := [name for name in found.base if name not in used]:
                yield f"  shape_free_args: [{', '.join(free)}]"
        if len(patterns := self._survey.patterns) > 1:
            yield "  groups:"
            yield from (f"    {group}: {json.dumps(glob)}" for group, glob in patterns.items())

    def _specs_section(self) -> Iterator[str]:
        yield "specs:"
        opened: tuple[str, ...] = ()
        for key in sorted(
            self._specs, key=lambda key: [*self._survey.agents, STATE].index(nested(key)[0])
        ):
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
        classes = [
            self._size((key, "classes", i), "classes", n) for i, n in enumerate(spec.classes)
        ]
        written: dict[str, Any] = {"n": classes[0] if classes else None, "nvec": classes}
        if not spec.kind.startswith("multi_"):
            sizes = [
                self._size((key, "shape", i), names[i] or "size", n)
                for i, n in enumerate(spec.feature_shape)
            ]
            written["shape"] = [
                size if name in (None, size) else {name: size}
                for name, size in zip(names, sizes, strict=True)
            ]
        remark = self._remark([place for place in self._found.formulas if place[0] == key])
        if "row" in names:
            remark += "  # call `row` `entity` if the rows are a set"
        return as_yaml(spec, **written) + remark

    def _size(self, place: Allocator, name: str, size: int) -> int | str:
        """The number, or the name of a dim that holds its formula."""
        if not (text := self._formula(place)):
            return size
        owner = re.sub(r"\W", "_", nested(place[0])[0])
        names = [
            name,
            f"{owner}_{name}",
            *(f"{owner}_{name}_{n}" for n in range(2, len(self._dims) + 3)),
        ]
        return next(each for each in names if self._dims.setdefault(each, text) == text)

    def _formula(self, place: Allocator) -> str | None:
        formula = self._found.formulas.get(place)
        return formula.text(self._names) if formula and formula.arguments else None

    def _remark(self, places: list[Allocator]) -> str:
        fits = all(self._found.formulas.get(place, True) for place in places)
        return "" if fits else "  # no formula fits: this holds for these arguments only"

    def _transforms(self) -> list[str]:
        seen = {key: spec for key, spec in self._specs.items() if is_observation(key)}
        grids = {key: spec for key, spec in seen.items() if "height" in _axis_names(spec)}
        shrunk: dict[tuple[int, ...], list[str]] = {}
        for key, spec in grids.items():
            sides = [
                spec.feature_shape[_axis_names(spec).index(name)] for name in ("height", "width")
            ]
            if max(sides) > _LONGEST_SIDE and spec.kind == "continuous":
                size = tuple(max(1, side * _LONGEST_SIDE // max(sides)) for side in sides)
                shrunk.setdefault(size, []).append(key)
        items = [
            f"resize, height: {height}, width: {width}"
            + (f", keys: [{', '.join(keys)}]" if len(keys) < len(grids) else "")
            for (height, width), keys in shrunk.items()
        ]
        items += ["to_image"] * any(spec.dtype == "uint8" for spec in grids.values())
        items += ["cast, dtype: float32"] * any(spec.dtype == "float64" for spec in seen.values())
        return ["transforms:", *(f"  - {{type: {item}}}" for item in items)] if items else []


def _axis_names(spec: Spec) -> list[str | None]:
    """The one place where roles are guessed from sizes, and the user is shown the guess."""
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
    return value if isinstance(value, str) and _PLAIN.fullmatch(value) else as_flow(value)
