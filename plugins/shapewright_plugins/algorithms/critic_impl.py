"""The Q critic of the actor-critic learners, and the other agents' actions that it may read."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from shapewright.acting.distributions import ActionHead, action_head, without_padding
from shapewright.learning.networks import Teammates
from shapewright.runtime import LearnerContext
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
        self,
        steps: TensorDictBase,
        draws: Tensor | None = None,
        trains_state: bool = False,
        teammates: Tensor | None = None,
    ) -> Tensor:
        """Returns the `[..., agent]` values of `draws` or, with none, `[..., agent, class]`.

        Each agent's teammates take the actions in `teammates`, or by default those in `draws`.

        With `trains_state`, gradients reach a recurrent policy through its state. That is for the
        critic's error: an actor alone has no reason to remember what its critic cannot yet value.
        """
        given: dict[Any, Any] = {}
        if trains_state and self._state in self.network.in_keys:
            given[self._state] = steps[self._state]
        if draws is not None:
            action_mask = steps.get(self._action_mask, None)
            own = others = without_padding(draws, action_mask)
            if teammates is not None:
                others = without_padding(teammates, action_mask)
            elif own.requires_grad:
                others = own.detach()
            return self._values(steps, own, others, given)[..., 0]
        if not (self._reads_others or self._draw in self.network.in_keys):
            return self.network.outputs(steps, given)
        # The zeros hide the discrete action that is being valued.
        return self._values(steps, torch.zeros_like(steps[self._taken]), steps[self._taken], given)

    def _values(
        self, steps: TensorDictBase, own: Tensor, others: Tensor, given: dict[Any, Any]
    ) -> Tensor:
        """Returns each agent's outputs, given its `own` action and its teammates' in `others`."""
        alive = steps[self._mask][..., None]
        if not self.network.sees_team or own is others:
            given = given | {self._draw: own, self._others: Teammates(others * alive)}
            return self.network.outputs(steps, given)
        # In a team critic every action reaches every value, so each agent needs a pass of its own.
        agents = own.shape[-2]
        is_own = torch.eye(agents, dtype=torch.bool, device=own.device)
        actions = torch.where(is_own.view(agents, *[1] * steps.ndim, agents, 1), own, others)
        given = {key: tensor.expand(agents, *tensor.shape) for key, tensor in given.items()}
        passes = steps.expand(agents, *steps.shape)
        return self._values(passes, actions, actions, given).diagonal(0, 0, -2).mT


class JointActions:
    """Adds the `taken_action` of each group that a critic reads to a minibatch.

    Before a step it is the one that was replayed, and after it the one that its learner would take.
    """

    def __init__(self, context: LearnerContext) -> None:
        critic, suffix = context.learning.networks.get("critic"), f".{TAKEN_ACTION}{WHOLE_TEAM}"
        inputs = critic.inputs if critic else {}
        groups = [key.removesuffix(suffix) for key in inputs if key.endswith(suffix)]
        own_actions = {f"{context.group}.draw", f"{context.group}.other_draws"}
        if context.action.choices and own_actions.intersection(inputs):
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
