"""Transforms that add or join an observation's leaves, the tensors of a Dict observation."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar

from shapewright.component import CANNOT_APPLY, Recipe, Transform, UnfitError, recipe, require_axes
from shapewright.diagnostics import Fault, listing
from shapewright.shapes import Axis, Kind, Spec, Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import STATE, group_of, is_observation, is_plain_name, under
from shapewright.shapes.rearranging import joined
from shapewright_plugins.models.encoded.options import arranged

_IMPL = "shapewright_plugins.transforms.leaves.modules"


class Concat(Transform):
    """Concatenates tensors of a group's Dict observation, or of the state, and drops the parts."""

    name = "concat"
    frames: ClassVar[int] = 1
    examples = (
        {"keys": ["team.observation.vector", "team.observation.number"], "into": "both"},
        {
            "keys": ["team.observation.board", "team.observation.grid"],
            "into": "both",
            "axis": "row",
        },
        {"keys": ["team.observation.index", "team.observation.indices"], "into": "both"},
    )

    into: str = "observation"
    """The result's name or full key. The default makes the result the group's `observation`."""
    axis: str | None = None
    """The axis to concatenate along, by default the last. A scalar counts as one element."""

    def rule(self, specs: Specs) -> Specs:
        result = dict(specs)
        for into, keys in self._joins(specs).items():
            self.refuse_batch_axes(keys[0], specs[keys[0]])
            for key in keys:
                del result[key]
            if clashes := [key for key in result if under(key, into) or under(into, key)]:
                message = f"concat cannot write `{into}` while there is {listing(clashes)}"
                raise Fault(CANNOT_APPLY(message, ".into", help="give `into` a new leaf's name"))
            result[into] = self._joined(keys, specs)
        return result

    def recipe(self, before: Specs, after: Specs) -> Recipe:
        joins = [
            recipe(
                f"{_IMPL}.Join",
                keys=keys,
                into=into,
                scalars=[key for key in keys if not before[key].features],
                dim=self._dim(after[into]),
                dtype=after[into].dtype,
            )
            for into, keys in self._joins(before).items()
        ]
        return recipe(f"{_IMPL}.Concat", joins=joins)

    def links(self, before: Specs, after: Specs) -> list[set[str]]:
        return [{into, *keys} for into, keys in self._joins(before).items()]

    def _joins(self, specs: Specs) -> dict[str, list[str]]:
        """Maps the key of each result to the keys that are concatenated into it."""
        owned: dict[str, list[str]] = {}
        for key in self.chosen(specs):
            owned.setdefault(group_of(key) or STATE, []).append(key)
        if "." in self.into or self.into == STATE:
            owner = group_of(self.into) or STATE
            strangers = [key for other, keys in owned.items() if other != owner for key in keys]
            if not is_observation(self.into) or owner not in owned or (strangers and self.keys):
                message = f"`{self.into}` is no observation of the one group that `keys` belong to"
                raise Fault(CANNOT_APPLY(message, ".into", help="write only the new leaf's name"))
            joins = {self.into: owned[owner]}
        else:
            leaf = "" if self.into == "observation" else f".{self.into}"
            several = {o: keys for o, keys in owned.items() if len(keys) > 1 or self.keys}
            joins = {
                (o if o == STATE else f"{o}.observation") + leaf: k for o, k in several.items()
            }
        if not all(map(is_plain_name, self.into.split("."))):
            raise Fault(CANNOT_APPLY(f"a leaf cannot be called `{self.into}`", ".into"))
        if not joins:
            message = "concat finds no observation with several leaves"
            raise Fault(CANNOT_APPLY(message, help="remove this transform"))
        return joins

    def _joined(self, keys: list[str], specs: Specs) -> Spec:
        parts = [specs[key] for key in keys]
        parts = [p if p.features else replace(p, features=(Axis("feature", 1),)) for p in parts]
        for key, part in zip(keys, parts, strict=True):
            try:
                require_axes(part, *filter(None, [self.axis]), option="axis")
                self._compare(part, parts[0], keys[0])
            except UnfitError as error:
                raise self.refusal({key: error}, specs) from None
        return joined(parts, self._dim(parts[0]))

    def _compare(self, part: Spec, first: Spec, first_key: str) -> None:
        def around(spec: Spec) -> list[Axis | None]:
            axes: list[Axis | None] = list(spec.features)
            axes[self._dim(spec)] = None
            return axes

        if around(part) != around(first):
            reason = f"its other axes differ from those of `{first_key}`, {first.over()}"
            raise UnfitError(reason, "put a `flatten` before it")
        if part.is_index != first.is_index or part.start != first.start:
            reason = (
                f"it cannot lie beside `{first_key}`: indices can only be joined with other indices"
            )
            raise UnfitError(reason, "put a `one_hot` before it")

    def _dim(self, spec: Spec) -> int:
        return spec.dim(self.axis) if self.axis else -1


class _Added(Transform):
    """A transform that gives each group in `keys` one more input, named as the transform is."""

    stateless = False
    only_adds = True

    @abstractmethod
    def spec(self, specs: Specs, group: str) -> Spec:
        """Returns the spec of the new input for one agent of a group."""

    def rule(self, specs: Specs) -> Specs:
        added = {}
        for group in self._groups(specs):
            if (key := f"{group}.{self.name}") in specs:
                raise self.refusal({key: UnfitError("the group has this input already")}, specs)
            added[key] = self.spec(specs, group).over(*specs[f"{group}.mask"].batch)
        return {**specs, **added}

    def _groups(self, specs: Specs) -> list[str]:
        chosen = self.chosen(specs)
        if self.keys and (shared := [key for key in chosen if not group_of(key)]):
            raise self.refusal({shared[0]: UnfitError("it belongs to no agent")}, specs)
        groups = agent_axes({key: specs[key] for key in chosen})
        return [group for group in groups if f"{group}.action" in specs]  # unless it is invalid


class AgentId(_Added):
    """Adds `GROUP.agent_id`, a one-hot that lets agents with shared parameters act differently."""

    name = "agent_id"
    frames: ClassVar[int] = 1

    def spec(self, specs: Specs, group: str) -> Spec:
        count = agent_axes(specs)[group].size
        return Spec("one_hot", "float32", (Axis("id", count),), classes=(count,))

    def recipe(self, before: Specs, after: Specs) -> Recipe:
        return recipe(f"{_IMPL}.AgentId", groups=self._groups(before))


class LastAction(_Added):
    """Adds `GROUP.last_action`: the previous action that the env got from the agent, or zeros."""

    name = "last_action"

    def spec(self, specs: Specs, group: str) -> Spec:
        action = specs[f"{group}.action"]
        kind: Kind = "continuous" if action.kind == "continuous" else "binary"
        return Spec(kind, "float32", (Axis("feature", action.width),))

    def recipe(self, before: Specs, after: Specs) -> Recipe:
        actions = {group: before[f"{group}.action"] for group in self._groups(before)}
        return recipe(
            "shapewright.runtime.LastAction",
            encoders={group: arranged(action) for group, action in actions.items()},
            widths={group: action.width for group, action in actions.items()},
        )
