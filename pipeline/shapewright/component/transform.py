"""A transform maps specs to specs, and names the TorchRL transform that does so to tensors."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Annotated, ClassVar

from pydantic import Field

from shapewright.component.base import Component
from shapewright.component.recipe import Recipe, recipe
from shapewright.diagnostics import Code, Fault, listing, offer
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
    """Raised by a rule for a spec that it cannot apply to."""

    def __init__(self, reason: str, help: str | None = None, option: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.help = help
        self.option = option


class Transform(Component):
    """Chosen by the `type` of an item of `transforms` or `buffer.transforms`."""

    keys: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """The observations to change. By default, every one that it can apply to."""

    stateless: ClassVar[bool] = True
    """Whether it looks at one step alone, and so can run on the buffer's samples."""

    in_place: ClassVar[bool] = False
    """Whether it changes only its own keys, so that a fault in it leaves the others known."""

    @abstractmethod
    def rule(self, specs: Specs) -> Specs:
        """The specs after this transform, or a Fault."""

    @abstractmethod
    def recipe(self, before: Specs, after: Specs) -> Recipe:
        """Builds a `torchrl.envs.Transform`. It need not transform specs: the Plan has them."""

    def chosen(self, specs: Specs) -> list[str]:
        """The leaves that `keys` names, in its order, or else every observation."""
        observations = [key for key in specs if is_observation(key)]
        leaves: list[str] = []
        for place, name in enumerate(self.keys or ()):
            found = [key for key in observations if under(key, name)]
            if not found:
                message = f"{self.name} names `{name}`, which is not an observation"
                raise Fault(UNKNOWN_KEY(message, f".keys.{place}", help=offer(name, observations)))
            leaves += found
        return list(dict.fromkeys(leaves)) or observations


class KeywiseTransform(Transform):
    """A transform that changes each of its keys on its own."""

    in_place = True

    @abstractmethod
    def apply(self, spec: Spec) -> Spec:
        """One key's spec afterwards. Raises UnfitError if it cannot apply."""

    @abstractmethod
    def function(self, before: Spec, after: Spec) -> Recipe:
        """Builds a callable from tensor to tensor, for any number of batch axes."""

    def named_axes(self) -> Iterable[tuple[str, str]]:
        """Each option that names an axis, with that name."""
        return ()

    def rule(self, specs: Specs) -> Specs:
        return {**specs, **self.changes(specs)}

    def recipe(self, before: Specs, after: Specs) -> Recipe:
        functions = {key: self.function(before[key], after[key]) for key in self.changes(before)}
        return recipe("shapewright.runtime.MapKeys", functions=functions)

    def changes(self, specs: Specs) -> dict[str, Spec]:
        """The new spec of every key that it applies to."""
        chosen = self.chosen(specs)
        self._refuse_batch_axes(chosen[0], specs[chosen[0]])
        changed: dict[str, Spec] = {}
        unfit: dict[str, UnfitError] = {}
        for key in chosen:
            try:
                changed[key] = self.apply(specs[key])
            except UnfitError as error:
                unfit[key] = error
        if unfit and (self.keys or not changed):
            key, first = next(iter(unfit.items()))
            raise Fault(
                CANNOT_APPLY(
                    f"{self.name} cannot apply to `{key}`: {first.reason}",
                    *([f".{first.option}"] if first.option else []),
                    label=f"here it is {specs[key]}, {specs[key].kind}, {specs[key].dtype}",
                    notes=[f"nor to `{k}`: {error.reason}" for k, error in [*unfit.items()][1:]],
                    help=first.help or "remove this transform, or name other `keys`",
                )
            )
        return changed

    def _refuse_batch_axes(self, key: str, spec: Spec) -> None:
        for option, name in self.named_axes():
            if name in BATCH_AXES:
                raise Fault(
                    BATCH_AXIS(
                        f"{self.name} would mix the {name} axis of `{key}` with its features",
                        f".{option}",
                        label=f"here it is {spec}",
                        sizes=[size for size in spec.sizes if size.text.startswith(f"{name}=")],
                        help=f"name only feature axes: {listing(spec.feature_names)}",
                    )
                )


def require_axes(spec: Spec, names: Iterable[str], option: str | None = None) -> None:
    """Raises UnfitError unless the spec has all these feature axes."""
    for place, name in enumerate(names):
        if name not in spec.feature_names:
            raise UnfitError(
                f"it has no `{name}` axis",
                offer(name, spec.feature_names) if option else "name its axes in `shape`",
                f"{option}.{place}" if option else None,
            )
