"""One component of each family. Their torch code is in `parts_impl`."""

from dataclasses import replace

from shapewright.component import (
    Algorithm,
    EnvAdapter,
    Group,
    KeywiseTransform,
    Learning,
    Model,
    Network,
    Positive,
    Recipe,
    recipe,
)
from shapewright.component.recipe import deferred
from shapewright.component.transform import UnfitError
from shapewright.shapes import Axis, Spec, Specs, is_float

_IMPL = "shapewright_example.parts_impl"


class Squash(KeywiseTransform):
    """Brings floats between -1 and 1."""

    name = "squash"

    def apply(self, spec: Spec) -> Spec:
        if spec.kind != "continuous" or not is_float(spec.dtype):
            raise UnfitError("its values are not floats")
        return replace(spec, low=-1, high=1, byte_scale=None)

    def function(self, before: Spec, after: Spec) -> Recipe:
        return deferred("torch.tanh")


class Linear(Model):
    """One layer over all inputs, read as plain numbers."""

    name = "linear"

    def network(self, inputs: Specs, outputs: int) -> Network:
        shapes = [list(spec.feature_shape) for spec in inputs.values()]
        return Network(
            inputs=dict(inputs),
            encoders=dict.fromkeys(inputs, "as it is"),
            outputs=outputs,
            recipe=recipe(f"{_IMPL}.LinearNetwork", shapes=shapes, outputs=outputs),
        )


class Bandit(Algorithm):
    """Acts at random, and learns what each action pays at once."""

    name = "bandit"
    on_policy = True
    action_kinds = ("categorical",)

    lr: Positive = 0.1
    """Adam's learning rate."""

    def learning(self, group: Group) -> Learning:
        width = group.action.width
        return Learning(
            networks={"pay": group.model.network(group.observations(group.name), width)},
            acts=group.keyed({"pay": Spec("continuous", "float32", (Axis("class", width),))}),
            stores={},
            terms=group.keyed({"error": Spec.number()}),
            losses=(group.key("loss_pay"),),
            recipe=recipe(f"{_IMPL}.BanditLearner", lr=self.lr),
        )


class Coins(EnvAdapter):
    """A library with one game: call the side of a coin that you have seen."""

    name = "coins"
    single_agent = True

    def recipe(self) -> Recipe:
        return recipe(f"{_IMPL}.CoinSimulator")
