"""Plans the model that is a user's own `nn.Module`."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from shapewright.component import Count, Model, Network, Target, recipe
from shapewright.shapes import Spec, Specs
from shapewright.shapes.keys import TAKEN_ACTION, WHOLE_TEAM, group_of
from shapewright_plugins.models.encoded.options import Auto

_ACTIONS = {"raw_action": "action", "other_raw_actions": "other_actions"}


def _free_names(widths: dict[str, int]) -> dict[str, int]:
    if taken := {"outputs", "memory"} & widths.keys():
        raise ValueError(f"should not have the name `{min(taken)}`, which `forward` returns anyway")
    return widths


class Module(Model, Target):
    """Your own `nn.Module`, built as `target(input shapes by name, number of outputs, **args)`."""

    name = "module"
    examples = ()

    scope: Literal["agent", "team"] = "agent"
    """`agent`: inputs are `[batch, ...]`. `team`: `[batch, agent, ...]`, with a mask `alive`."""
    memory: Annotated[int, Field(ge=0, le=2**16)] = 0
    """The width of the policy's recurrent state, which `forward` gets as the keyword `memory`."""
    extra_outputs: Annotated[dict[str, Count], AfterValidator(_free_names)] | None = None
    """The names and widths of the policy's further outputs, for a loss of your own."""

    @property
    def reach(self) -> Literal["agent", "team"]:
        return self.scope

    @property
    def state_width(self) -> int:
        return self.memory

    @property
    def critic_model(self) -> Model:
        """A class with a memory or extra outputs is written for the policy alone."""
        return Auto() if self.memory or self.extra_outputs else self

    def policy(self, inputs: Specs, outputs: int) -> Network:
        extras: dict[str, Any] = {"memory": self.memory, "extra_outputs": self.extra_outputs}
        extras = {name: value for name, value in extras.items() if value}
        network = self.network(inputs, outputs)
        if self.memory:
            state = {[*inputs][-1]: f"`memory` of {self.target}, ({self.memory},)"}
            network = network.replace(encoders=network.encoders | state)
        return network.replace(recipe=network.recipe | extras, **extras)

    def network(self, inputs: Specs, outputs: int) -> Network:
        wrapper = "shapewright_plugins.models.module.layers.UserNetwork"
        network = users_network(self, wrapper, inputs, outputs=outputs, scope=self.scope)
        return network.replace(outputs=outputs, scope=self.scope)


def users_network(call: Target, wrapper: str, inputs: Specs, **options: Any) -> Network:
    """Plans a network of one output, in which the class `wrapper` runs a user's module."""
    layouts = {key: _layout(key, spec) for key, spec in inputs.items()}
    texts = {
        key: f"`{layout['name']}` of {call.target}, {tuple(layout['shape'])}"
        for key, layout in layouts.items()
    }
    module = recipe(
        wrapper,
        target=call.target,
        args=call.args or {},
        inputs=list(layouts.values()),
        **options,
        _recursive_=False,  # so that a `_target_` among the user's arguments is only data
    )
    return Network(inputs=dict(inputs), encoders=texts, outputs=1, recipe=module)


def _layout(key: str, spec: Spec) -> dict[str, Any]:
    """Returns an input's name and shape as the user's module sees it, and how to one-hot it."""
    shape = list(spec.feature_shape)
    if spec.is_index:
        shape = [*shape[: -1 if spec.kind == "multi_categorical" else None], sum(spec.classes)]
    return {
        "name": _name(key),
        "shape": shape or [1],
        "rank": len(spec.features),
        "classes": list(spec.classes) if spec.is_index else [],
        "start": spec.start,
    }


def _name(key: str) -> str:
    """Returns the user module's name for an input, such as `observation` for `red.observation`."""
    group = group_of(key)
    if key == f"{group}.{TAKEN_ACTION}{WHOLE_TEAM}":
        return f"{group}.action{WHOLE_TEAM}"
    if group is None or key.endswith(WHOLE_TEAM):
        return key
    name = key.removeprefix(f"{group}.")
    return _ACTIONS.get(name, name)
