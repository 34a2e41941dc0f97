"""The Q critic of the actor-critic learners, and the other agents' actions that it may read."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from shapewright.runtime import LearnerContext
from shapewright.runtime.policies.distributions import ActionHead, action_head, without_padding
from shapewright.runtime.policies.networks import Teammates
from shapewright.shapes.keys import HIDDEN, NEXT, TAKEN_ACTION, WHOLE_TEAM
from shapewright_plugins.algorithms.means_impl import bootstrapped
from shapewright_plugins.transforms.values_impl import one_hot


class Critic(nn.Module):
    """A Q network. An agent's value may read its teammates' draws, and sends them no gradient."""

    def __init__(self, context: LearnerContext, *, shared: bool) -> None:
        super().__init__()
        self.network = context.network("critic", writes="value", shared=shared)
        self._draw, self._others, self._mask = map(context.key, ("draw", "other_draws", "mask"))
        self._taken, self._state = context.key(TAKEN_ACTION), context.key(HIDDEN)
        self._action_mask = context.key("action_mask")
        self._reads_others = self._others in self.network.in_keys

    def forward(
        self, steps: TensorDictBase, draws: Tensor | None = None, trains_state: bool = False
    ) -> Tensor:
        """Returns the `[..., agent]` values of `draws` or, with none, `[..., agent, class]`.

        With `trains_state`, gradients reach a recurrent policy through its state. That is for the
        critic's error: an actor alone has no reason to remember what its critic cannot yet value.
        """
        given: dict[Any, Any] = {}
        if trains_state and self._state in self.network.in_keys:
            given[self._state] = steps[self._state]
        if draws is None:
            given |= {self._others: Teammates(steps[self._taken])} if self._reads_others else {}
            return self.network.outputs(steps, given)
        if not (self.network.sees_team and draws.requires_grad):
            return self._values(steps, draws, given)
        # Every draw reaches every value, so each agent gets a batch in which only its own is live.
        agents = draws.shape[-2]
        is_own = torch.eye(agents, dtype=torch.bool, device=draws.device)
        each = torch.where(is_own.view(agents, *[1] * steps.ndim, agents, 1), draws, draws.detach())
        return self._values(steps.expand(agents, *steps.shape), each, {}).diagonal(0, 0, -1)

    def _values(self, steps: TensorDictBase, draws: Tensor, given: dict[Any, Any]) -> Tensor:
        draws = without_padding(draws, steps.get(self._action_mask, None))
        given = given | {self._draw: draws}
        if self._reads_others:
            given[self._others] = Teammates(draws.detach() * steps[self._mask][..., None])
        return self.network.outputs(steps, given)[..., 0]


class JointActions:
    """Adds the `taken_action` of each group that a critic reads to a minibatch.

    Before a step it is the one that was replayed, and after it the one that its learner would take.
    """

    def __init__(self, context: LearnerContext) -> None:
        critic, suffix = context.learning.networks.get("critic"), f".{TAKEN_ACTION}{WHOLE_TEAM}"
        inputs = critic.inputs if critic else {}
        groups = [key.removesuffix(suffix) for key in inputs if key.endswith(suffix)]
        if context.action.choices and f"{context.group}.other_draws" in inputs:
            groups.append(context.group)
        self._heads = {g: action_head(context.actions[g]).to(context.device) for g in groups}
        self._learners = context.learners

    def add_to(self, minibatch: TensorDictBase) -> None:
        for group, head in self._heads.items():
            own, after, learner = minibatch[group], minibatch[NEXT, group], self._learners[group]
            after.set("mask", bootstrapped(own, after))
            with torch.no_grad():
                following = learner.next_action(minibatch[NEXT])
            for agents, action in ((own, own["action"]), (after, following)):
                acts = agents.get("acting", agents["mask"])
                features = _features(head, action, agents.get("action_mask", None))
                agents.set(TAKEN_ACTION, features * acts[..., None])


def _features(head: ActionHead, action: Tensor, mask: Tensor | None) -> Tensor:
    """Returns an action as `[..., agent, width]` floats: one-hots, bits, or from -1 to 1."""
    draw = head.draw_of(action)
    if head.spec.choices:
        return one_hot(draw, head.spec.choices, 0, "float32")
    return without_padding(draw, mask)
