"""The interface of a transform, which maps specs to specs and names the code for the tensors."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import Field

from shapewright.component.base import Component
from shapewright.component.recipe import Recipe, recipe
from shapewright.diagnostics import Code, Diagnostic, Fault, listing, suggest
from shapewright.shapes import BATCH_AXES, Spec, Specs
from shapewright.shapes.keys import is_observation, under

UNKNOWN_KEY = Code(
    "S202",
    "a transform names a key that is not there",
    "`keys` lists observations or the state, as they are after the transforms before this one. "
    "`archers` and `archers.observation` both stand for every leaf of that group's observation. "
    "A group of 0 agents has no keys.",
)
CANNOT_APPLY = Code(
    "S203",
    "a transform cannot apply",
    "Without `keys`, a transform changes every observation that it can apply to, and must find at "
    "least one. With `keys`, it must apply to each of them.",
)
BATCH_AXIS = Code(
    "S204",
    "a transform names a batch axis",
    "`env`, `time`, `agent` and `batch` count values and are no part of any. A transform that "
    "moved or merged one would mix different agents' or steps' data, often without any error.",
)


class UnfitError(Exception):
    """Raised if a transform cannot apply to a spec. `option` names the option at fault, if any."""

    def __init__(self, reason: str, help: str | None = None, option: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.help = help
        self.option = option


class Section(NamedTuple):
    """Lets a transform read its own config section, at `key`, and report diagnostics there."""

    key: str
    specs: Callable[[str], Specs]
    """Given an option's name, parses its value as observation specs, in the syntax of `specs`."""
    unresolved: Callable[[str], Any]
    """Given an option's name, returns its value with `${oc.env:...}` still unexpanded."""
    report: Callable[[Diagnostic], None]


class Transform(Component):
    """A transform, chosen by the `type` of an item of `transforms` or `buffer.transforms`."""

    keys: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """The keys of the observations to change. By default, all that the transform can apply to."""

    stateless: ClassVar[bool] = True
    """Whether the transform needs no earlier steps, and so can run on the buffer's samples."""

    has_statistics: ClassVar[bool] = False
    """Whether the transform keeps running statistics, as `normalize` does."""

    in_place: ClassVar[bool] = False
    """Whether the transform changes only the tensors in `keys`, and adds or removes no key."""

    sums_rewards: ClassVar[bool] = False
    """Whether the transform adds up a group's rewards, so that no group may have two sides."""

    only_adds: ClassVar[bool] = False
    """Whether the transform adds keys without reading or changing any observation."""

    @property
    def is_pure(self) -> bool:
        """Whether the transform gives the same result on a batch of steps as step by step."""
        return self.stateless

    @property
    def frames(self) -> int | None:
        """How many recent steps one output depends on: `n` for `stack_frames`. None if unknown."""
        return 1 if self.has_statistics else None

    def inputs(self, specs: Specs) -> list[str]:
        """Returns the observation keys that the transform reads."""
        return self.chosen(specs)

    def links(self, before: Specs, after: Specs) -> list[set[str]]:
        """Returns sets of observation keys, each of inputs and the outputs computed from them.
        The checker follows these to find the observations that depend on running statistics."""
        is_unlinked = self.in_place or self.only_adds
        return [] if is_unlinked else [set(filter(is_observation, {*before, *after}))]

    def informed(self, section: Section) -> Self:
        """Returns the transform, completed with the options that the checker must parse, such as
        declared output specs. `section` reads them from the config. By default returns `self`."""
        return self

    @abstractmethod
    def rule(self, specs: Specs) -> Specs:
        """Returns the specs after this transform, or raises a Fault."""

    @abstractmethod
    def recipe(self, before: Specs, after: Specs) -> Recipe:
        """Returns the recipe of a `StepTransform`, or of a TorchRL `Transform`."""

    def chosen(self, specs: Specs) -> list[str]:
        """Returns the observation keys that the option `keys` selects, or all if it is unset."""
        observations = [key for key in specs if is_observation(key)]
        leaves: list[str] = []
        for place, name in enumerate(self.keys or ()):
            matches = [key for key in observations if under(key, name)]
            if not matches:
                message = f"{self.name} names `{name}`, which is not an observation"
                fix = suggest(name, observations)
                raise Fault(UNKNOWN_KEY(message, f".keys.{place}", help=fix))
            leaves += matches
        return list(dict.fromkeys(leaves)) or observations

    def refusal(self, unfit: Mapping[str, UnfitError], specs: Specs) -> Fault:
        """Returns the Fault that says why the transform cannot apply to these keys."""
        (key, first), *others = sorted(unfit.items(), key=lambda item: not item[1].option)
        message = f"{self.name} cannot apply to `{key}`: {first.reason}"
        option = [f".{first.option}"] if first.option else []
        label = f"here it is {specs[key]}, {specs[key].kind}, {specs[key].dtype}"
        notes = [f"nor to `{other}`: {error.reason}" for other, error in others]
        fix = first.help or "remove this transform, or name other `keys`"
        return Fault(CANNOT_APPLY(message, *option, label=label, notes=notes, help=fix))

    def refuse_batch_axes(self, key: str, spec: Spec) -> None:
        """Raises a Fault if the option `axis` or `axes` names a batch axis."""
        axes = getattr(self, "axes", None) or ()
        named = {f"axes.{place}": name for place, name in enumerate(axes)}
        for option, name in {**named, "axis": getattr(self, "axis", None)}.items():
            if name in BATCH_AXES:
                kept = [axis for axis in axes if axis not in BATCH_AXES] or spec.feature_names
                fix = f"use `axes: [{', '.join(kept)}]`" if axes else f"use {listing(kept, 'or')}"
                fix = fix if kept else "name only feature axes"
                message = f"{self.name} would mix the {name} axis of `{key}` with its features"
                sizes = [size for size in spec.sizes if size.text.startswith(f"{name}=")]
                label = f"here it is {spec}"
                raise Fault(BATCH_AXIS(message, f".{option}", label=label, sizes=sizes, help=fix))


class KeywiseTransform(Transform):
    """A transform that changes each of its keys independently."""

    in_place = True

    @property
    def frames(self) -> int | None:
        return 1 if self.stateless or self.has_statistics else None

    def inputs(self, specs: Specs) -> list[str]:
        return list(self.changes(specs))

    @abstractmethod
    def apply(self, spec: Spec) -> Spec:
        """Returns one key's new spec, or raises UnfitError if the transform cannot apply."""

    @abstractmethod
    def function(self, before: Spec, after: Spec) -> Recipe:
        """Returns the recipe of the function that transforms one tensor, with any batch axes."""

    def rule(self, specs: Specs) -> Specs:
        return {**specs, **self.changes(specs)}

    def recipe(self, before: Specs, after: Specs) -> Recipe:
        functions = {key: self.function(before[key], after[key]) for key in self.changes(before)}
        return recipe("shapewright.runtime.MapKeys", functions=functions)

    def changes(self, specs: Specs) -> dict[str, Spec]:
        """Returns the new spec of every key that the transform applies to."""
        leaves = self.chosen(specs)
        self.refuse_batch_axes(leaves[0], specs[leaves[0]])
        changed: dict[str, Spec] = {}
        unfit: dict[str, UnfitError] = {}
        for key in leaves:
            try:
                changed[key] = self.apply(specs[key])
            except UnfitError as error:
                unfit[key] = error
        if unfit and (self.keys or not changed):
            raise self.refusal(unfit, specs)
        return changed


def require_axes(spec: Spec, *names: str, option: str | None = None) -> None:
    """Raises UnfitError unless the spec has these feature axes. The error points at `option`."""
    for place, name in enumerate(names):
        if name not in spec.feature_names:
            fix = suggest(name, spec.feature_names) if option else "name its axes in `shape`"
            at = f"{option}.{place}" if option == "axes" else option
            raise UnfitError(f"it has no `{name}` axis", fix, at)


def require_free(spec: Spec, name: str) -> None:
    if name in spec.feature_names:
        raise UnfitError(f"it has a `{name}` axis already", "rename that axis, or flatten it")


def require_numbers(spec: Spec) -> None:
    if spec.kind != "continuous":
        raise UnfitError(f"it is {spec.kind}, so its values are classes and not amounts")
