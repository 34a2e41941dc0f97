"""Plans the model that is a user's own `nn.Module`."""

from typing import Any, Literal

from shapewright.component import Model, Network, Target, recipe
from shapewright.shapes import Spec, Specs
from shapewright.shapes.keys import TAKEN_ACTION, WHOLE_TEAM, group_of

_ACTIONS = {"raw_action": "action", "other_raw_actions": "other_actions"}


class Module(Model, Target):
    """Your own `nn.Module`, built as `target(input shapes by name, number of outputs, **args)`."""

    name = "module"
    examples = ()

    scope: Literal["agent", "team"] = "agent"
    """`agent`: inputs are `[batch, ...]`. `team`: `[batch, agent, ...]`, with a mask `alive`."""

    @property
    def reach(self) -> Literal["agent", "team"]:
        return self.scope

    def network(self, inputs: Specs, outputs: int) -> Network:
        layouts = {key: _layout(key, spec) for key, spec in inputs.items()}
        texts = {
            key: f"`{layout['name']}` of {self.target}, {tuple(layout['shape'])}"
            for key, layout in layouts.items()
        }
        module = recipe(
            "shapewright_plugins.models.module.layers.UserNetwork",
            target=self.target,
            args=self.args or {},
            inputs=list(layouts.values()),
            outputs=outputs,
            scope=self.scope,
            _recursive_=False,  # so that a `_target_` among the user's arguments is only data
        )
        return Network(
            inputs=dict(inputs), encoders=texts, outputs=outputs, scope=self.scope, recipe=module
        )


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
