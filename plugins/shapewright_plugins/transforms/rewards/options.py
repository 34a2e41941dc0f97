"""Transforms of the rewards that agents learn from."""

from typing import ClassVar, Literal

from shapewright.component import CANNOT_APPLY, Recipe, Transform, recipe
from shapewright.diagnostics import Fault
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes


class TeamReward(Transform):
    """Gives each agent its group's total reward to learn from. Logged returns do not change."""

    name = "team_reward"
    frames: ClassVar[int] = 1
    stateless = False
    in_place = True
    sums_rewards = True
    examples = ({}, {"reduce": "mean"})

    reduce: Literal["sum", "mean"] = "sum"
    """Whether the agents get the sum of their group's rewards, or the mean over all its agents."""

    def rule(self, specs: Specs) -> Specs:
        if self.keys:
            message = "team_reward changes every group's rewards, so it takes no `keys`"
            raise Fault(CANNOT_APPLY(message, ".keys", help="remove them"))
        return specs

    def recipe(self, before: Specs, after: Specs) -> Recipe:
        sizes = {group: axis.size for group, axis in agent_axes(before).items()}
        factors = {g: 1 / size if self.reduce == "mean" else 1.0 for g, size in sizes.items()}
        return recipe("shapewright_plugins.transforms.rewards.sharing.TeamReward", factors=factors)
