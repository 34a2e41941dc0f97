"""MAT's learner: PPO's loss, with a policy that chooses one agent's action at a time."""

from collections.abc import Mapping

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.runtime import LearnerContext, StochasticPolicy
from shapewright_plugins.algorithms.ppo.learner import PpoLearner


class AutoregressivePolicy(StochasticPolicy):
    """Runs the network once for each agent, with the actions of the agents before it."""

    @torch.no_grad()
    def act(self, observations: TensorDictBase, *, explore: bool) -> Mapping[str, Tensor]:
        steps, mask = self.without_actions(observations), self.action_mask(observations)
        agents = steps[self.network.group]
        index = torch.arange(agents.shape[-1], device=agents["mask"].device)[:, None]
        for agent in range(len(index)):
            outputs, extras = self.network.step(steps)
            chosen = self.choose(outputs, mask, explore=explore)
            raw_action = torch.where(index == agent, chosen["raw_action"], agents["raw_action"])
            agents.set("raw_action", raw_action)
        # No output depends on a later agent's action, so the last pass has every distribution.
        log_prob = self.distribution_of(outputs, mask).log_prob(raw_action)
        action = self.head.action(raw_action)
        return extras | chosen | {"raw_action": raw_action, "log_prob": log_prob, "action": action}

    def without_actions(self, steps: TensorDictBase) -> TensorDictBase:
        """Returns a copy of the steps in which every raw action is zero."""
        spec, steps = self.head.spec, steps.copy()
        alive = steps[self.network.group, "mask"][..., None]
        zeros = torch.zeros_like(alive, dtype=torch.int64 if spec.choices else torch.float32)
        zeros = zeros.expand(*alive.shape[:-1], len(spec.choices) or spec.width)
        return steps.set((self.network.group, "raw_action"), zeros)


class MatLearner(PpoLearner):
    """The learner of MAT. In its loss, the decoder reads the stored actions all at once."""

    def __post_init__(self, context: LearnerContext) -> None:
        super().__post_init__(context)
        self.policy: AutoregressivePolicy = AutoregressivePolicy(self.actor, self.policy.head)

    def state_values(self, steps: TensorDictBase) -> Tensor:
        return super().state_values(self.policy.without_actions(steps))  # a value reads no action
