"""HAPPO (Kuba et al. 2022): PPO whose agents are updated one after another."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from shapewright.runtime import BatchSampler, LossWeights
from shapewright_plugins.algorithms.off_policy.weights import frozen
from shapewright_plugins.algorithms.ppo.learner import PpoLearner


def update_in_turn(learners: list["HappoLearner"], sampler: BatchSampler) -> None:
    """Updates the agents of all groups one by one, in a random order.

    Each agent's advantages are multiplied by the probability ratios of the agents updated before
    it. So it responds to their new policies, and not to those that collected the batch.
    """
    agents = [(learner, agent) for learner in learners for agent in range(learner.context.agents)]
    factor = learners[0].ones[:-1]
    for index in learners[0].context.permutation(len(agents)):
        learner, agent = agents[index]
        factor = factor * learner.learn_agent(sampler, agent, factor)


class HappoLearner(PpoLearner):
    """The learner of HAPPO. `update_in_turn` trains it together with the other groups' learners."""

    joint_update = staticmethod(update_in_turn)

    def prepare(self, batch: TensorDictBase) -> Mapping[str, Tensor]:
        """Returns PPO's advantages and targets, and `frame`: each frame's index in the batch."""
        self._updates: list[dict[str, Tensor]] = []
        self.ones = torch.ones(batch.numel() + 1, device=self.context.device)
        """Initial probability ratios: 1 per frame, and a spare slot for idle agents' writes."""
        numbers = torch.arange(batch.numel()).view(*batch.shape, 1)
        return {**super().prepare(batch), "frame": numbers.repeat(1, 1, self.context.agents)}

    def learn(self, sampler: BatchSampler) -> Mapping[str, float]:
        return self.metrics(self._updates)

    def learn_agent(self, sampler: BatchSampler, agent: int, factor: Tensor) -> Tensor:
        """Trains one agent. Returns its new/old action probability ratio for each frame.

        Its advantages are multiplied by `factor`, the product of earlier agents' ratios.
        """
        with self.only_agent(agent):
            for _ in range(self.epochs):
                for minibatch in sampler.epoch():
                    agents = minibatch[self.context.group]
                    agents["advantage"] = agents["advantage"] * factor[agents["frame"], None]
                    self._updates.append(self.update(minibatch))
            return self._ratios(sampler)

    @contextmanager
    def only_agent(self, agent: int) -> Iterator[None]:
        """Within this context, only one agent's networks run and receive gradients."""
        actor, critic = self.actor, self.critic
        others = [c for n in (actor, critic) for c in n.copies if c is not n.copies[agent]]
        self._agent = agent
        self.actor, self.critic = actor.for_agent(agent), critic.for_agent(agent)
        try:
            with frozen(nn.ModuleList(others)):
                yield
        finally:
            self.actor, self.critic = actor, critic

    @property
    def update_name(self) -> str:
        return f"the update of agent {self._agent} of `{self.context.group}`"

    def loss_weights(self, minibatch: TensorDictBase) -> LossWeights:
        """Returns each agent's weight in the losses: 0 for all but the agent being trained."""
        alive, acting = self.context.loss_weights(minibatch)
        is_agent = torch.arange(self.context.agents, device=alive.device) == self._agent
        return LossWeights(alive * is_agent, acting * is_agent)

    @torch.no_grad()
    def _ratios(self, sampler: BatchSampler) -> Tensor:
        """Returns the just-trained agent's new/old action probability per frame, or 1 if idle."""
        ratios = self.ones.clone()
        for minibatch in sampler.epoch():
            agents, (outputs, _) = minibatch[self.context.group], self.actor.unroll(minibatch)
            distribution = self.policy.distribution_of(outputs, agents.get("action_mask", None))
            log_ratio = distribution.log_prob(agents["raw_action"]) - agents["log_prob"]
            acted = self.loss_weights(minibatch).acting > 0
            ratios[torch.where(acted, agents["frame"], -1)] = log_ratio.exp()
        return ratios[:-1]
