"""The `torchrl` transform: any of TorchRL's, with an output that the user declares."""

from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import Field, PrivateAttr

from shapewright.component import CANNOT_APPLY, UNKNOWN_KEY, Recipe, Section, Transform, recipe
from shapewright.diagnostics import Code, Fault, suggest
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import following, group_of, is_observation, under

UNDECLARED = Code(
    "S210",
    "a TorchRL transform's output is not declared",
    "The checker cannot know what a `torchrl` transform does. Declare each observation that it "
    "changes or adds under `output`, as in `specs`, or write `output: {}` if every shape, dtype "
    "and kind stays. The first batch is compared with the declaration either way.",
    "warning",
)
_WITHOUT_MEMORY = (
    *("ClipTransform", "DTypeCastTransform", "DoubleToFloat", "FlattenObservation"),
    *("ObservationNorm", "PermuteTransform", "SqueezeTransform", "UnsqueezeTransform"),
    *("BinarizeReward", "RewardClipping", "RewardScaling", "SignTransform"),
)
"""TorchRL's transforms whose observations are known to depend only on the latest step."""


class Foreign(Transform):
    """Any TorchRL transform. Declare its results in `output`, which the first batch verifies."""

    name = "torchrl"
    examples = (
        {
            "target": "UnsqueezeTransform",
            "keys": ["team.observation.vector"],
            "args": {"dim": -1},
            "output": {"team.observation.vector": {"kind": "continuous", "shape": [4, 1]}},
        },
    )

    target: Annotated[str, Field(pattern=r"^[^\W\d]\w*(\.[^\W\d]\w*)*$")]
    """A class of `torchrl.envs`, or `module.Class` for another subclass of its `Transform`."""
    args: dict[str, Any] = Field(default={})
    """The class's keyword arguments. `keys` is passed as `in_keys`. Write nested keys with dots."""
    output: dict[str, Any] | None = None
    """The specs of the observations that the transform changes or adds, written as in `specs`."""
    drops: tuple[str, ...] = ()
    """The keys of the observations that the transform removes."""

    _key: str = PrivateAttr(default="")
    _declared: Specs = PrivateAttr(default={})

    @property
    def is_pure(self) -> bool:
        return False

    @property
    def has_statistics(self) -> bool:  # type: ignore[override]
        return self._torchrl_name in ("VecNorm", "VecNormV2")

    @property
    def frames(self) -> int | None:
        if self._torchrl_name == "VecNormV2" and not self.args.get("reduce_batch_dims"):
            return None  # it has statistics for each env, and a sampled row has no env
        return 1 if self.has_statistics or self._torchrl_name in _WITHOUT_MEMORY else None

    def links(self, before: Specs, after: Specs) -> list[set[str]]:
        is_in_place = "out_keys" not in self.args and before.keys() == after.keys()
        return [] if is_in_place else super().links(before, after)

    @property
    def _torchrl_name(self) -> str:
        return self.target.rpartition(".")[2] if self.target.startswith("torchrl.") else self.target

    def informed(self, section: Section) -> Self:
        if self.output is None:
            message = f"`{self.target}` is taken to change no shape, which cannot be checked"
            section.report(UNDECLARED(message, help="declare `output`, or write `output: {}`"))
        informed = self.model_copy(update={"args": section.unresolved("args") or {}})
        informed._key = section.key
        informed._declared = section.specs("output")
        return informed

    def rule(self, specs: Specs) -> Specs:
        self.chosen(specs)
        observations = [key for key in specs if is_observation(key)]
        for place, name in enumerate(self.drops):
            if not any(under(key, name) for key in observations):
                message = f"`drops` names `{name}`, which is not an observation"
                raise Fault(
                    UNKNOWN_KEY(message, f".drops.{place}", help=suggest(name, observations))
                )
        gone = [key for key in observations if any(under(key, name) for name in self.drops)]
        # Nothing is known of its values, and `args` can make it write to any key.
        unbounded = {
            k: replace(specs[k], low=None, high=None, byte_scale=None) for k in observations
        }
        result = {key: spec for key, spec in {**specs, **unbounded}.items() if key not in gone}
        for key, spec in self._declared.items():
            group = group_of(key)
            if not is_observation(key) or (group and group not in agent_axes(specs)):
                message = f"`output` declares `{key}`, which is not an observation"
                raise Fault(UNKNOWN_KEY(message, f".output.{key}", help=suggest(key, observations)))
            for old in [k for k in result if k != key and (under(k, key) or under(key, k))]:
                del result[old]
            result[key] = spec.over(*specs[f"{group}.mask" if group else following("done")].batch)
        for group in agent_axes(specs):
            if not any(is_observation(key) and group_of(key) == group for key in result):
                raise Fault(CANNOT_APPLY(f"`{group}` would be left with no observation", ".drops"))
        return result

    def recipe(self, before: Specs, after: Specs) -> Recipe:
        args = {"in_keys": self.chosen(before), **self.args} if self.keys else self.args
        target = self.target if "." in self.target else f"torchrl.envs.{self.target}"
        # Not recursive, so that a `_target_` among the user's arguments is only data.
        builder = "shapewright_plugins.transforms.torchrl.building.build_transform"
        return recipe(builder, target=target, args=args, key=self._key, _recursive_=False)
