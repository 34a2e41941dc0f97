"""The Q critic of the actor-critic learners, and the other agents' actions that it may read."""

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from shapewright.runtime import (
    ActionHead,
    LearnerContext,
    Teammates,
    has_next_value,
    without_padding,
)
from shapewright.shapes.keys import HIDDEN, NEXT, TAKEN_ACTION, WHOLE_TEAM
from shapewright_plugins.transforms.values.functions import one_hot


class Critic(nn.Module):
    """A Q network for a group. It may read teammates' actions, but passes them no gradient."""

    def __init__(self, context: LearnerContext, *, shared: bool) -> None:
        super().__init__()
        self.network = context.network("critic", writes="value", shared=shared)
        self._raw_action, self._others, self._mask = map(
            context.key, ("raw_action", "other_raw_actions", "mask")
        )
        self._taken, self._state = context.key(TAKEN_ACTION), context.key(HIDDEN)
        self._action_mask = context.key("action_mask")
        self._reads_others = self._others in self.network.in_keys

    def forward(
        self,
        steps: TensorDictBase,
        raw_actions: Tensor | None = None,
        trains_state: bool = False,
        teammates: Tensor | None = None,
    ) -> Tensor:
        """Returns `[..., agent]` Q-values of `raw_actions`, or if None, of every discrete action.

        Each agent's teammates take the actions in `teammates`, or else those in `raw_actions`.

        With `trains_state`, gradients reach a recurrent policy through its state. The critic's loss
        uses this, so that the state learns to keep what the critic needs.
        """
        overrides: dict[Any, Any] = {}
        if trains_state and self._state in self.network.in_keys:
            overrides[self._state] = steps[self._state]
        if raw_actions is not None:
            action_mask = steps.get(self._action_mask, None)
            actions = others = without_padding(raw_actions, action_mask)
            if teammates is not None:
                others = without_padding(teammates, action_mask)
            elif actions.requires_grad:
                others = actions.detach()
            return self._values(steps, actions, others, overrides)[..., 0]
        if not (self._reads_others or self._raw_action in self.network.in_keys):
            return self.network.outputs(steps, overrides=overrides)
        # The zeros hide the discrete action that is being valued.
        return self._values(
            steps, torch.zeros_like(steps[self._taken]), steps[self._taken], overrides
        )

    def _values(
        self, steps: TensorDictBase, actions: Tensor, others: Tensor, overrides: dict[Any, Any]
    ) -> Tensor:
        """Returns each agent's Q-values when it takes `actions` and its teammates `others`."""
        alive = steps[self._mask][..., None]
        if not self.network.sees_team or actions is others:
            overrides = overrides | {
                self._raw_action: actions,
                self._others: Teammates(others * alive),
            }
            return self.network.outputs(steps, overrides=overrides)
        # In a team critic every action reaches every value, so each agent needs its own pass.
        agents = actions.shape[-2]
        is_own = torch.eye(agents, dtype=torch.bool, device=actions.device)
        mixed = torch.where(is_own.view(agents, *[1] * steps.ndim, agents, 1), actions, others)
        overrides = {key: tensor.expand(agents, *tensor.shape) for key, tensor in overrides.items()}
        passes = steps.expand(agents, *steps.shape)
        return self._values(passes, mixed, mixed, overrides).diagonal(0, 0, -2).mT


class JointActions:
    """Adds to a minibatch the actions that a centralised critic reads, as `GROUP.taken_action`.

    For the step itself these are the replayed actions. Under `next`, each group's learner picks
    them.
    """

    def __init__(self, context: LearnerContext) -> None:
        critic, suffix = context.learning.networks.get("critic"), f".{TAKEN_ACTION}{WHOLE_TEAM}"
        inputs = critic.inputs if critic else {}
        groups = [key.removesuffix(suffix) for key in inputs if key.endswith(suffix)]
        own_actions = {f"{context.group}.raw_action", f"{context.group}.other_raw_actions"}
        if context.action.choices and own_actions.intersection(inputs):
            groups.append(context.group)
        self._heads = {g: context.action_head(g) for g in groups}
        self._learners = context.learners

    def add_to(self, minibatch: TensorDictBase) -> None:
        for group, head in self._heads.items():
            now, after, learner = minibatch[group], minibatch[NEXT, group], self._learners[group]
            after.set("mask", has_next_value(now, after))
            with torch.no_grad():
                next_action = learner.next_action(minibatch[NEXT])
            for agents, action in ((now, now["action"]), (after, next_action)):
                acts = agents.get("acting", agents["mask"])
                features = _features(head, action, agents.get("action_mask", None))
                agents.set(TAKEN_ACTION, features * acts[..., None])


def _features(head: ActionHead, action: Tensor, mask: Tensor | None) -> Tensor:
    """Encodes actions for a critic: `[..., agent, width]` one-hots, bits or values in [-1, 1]."""
    raw_action = head.to_raw(action)
    if head.spec.choices:
        return one_hot(raw_action, head.spec.choices, 0, "float32")
    return without_padding(raw_action, mask)
