"""HAPPO (Kuba et al. 2022): PPO whose agents are updated one after another."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from shapewright.backend.collectives import from_leader
from shapewright.runtime import BatchSampler, LossWeights
from shapewright_plugins.algorithms.ppo_impl import PpoLearner
from shapewright_plugins.algorithms.weights_impl import frozen


class HappoLearner(PpoLearner):
    """The learner of HAPPO. The agents of all groups that have one take turns in a random order.

    An agent's advantages are multiplied by the probability ratios that the updates before its own
    have led to. So each improves on what the others now do, and not on what they did.
    """

    def prepare(self, batch: TensorDictBase) -> Mapping[str, Tensor]:
        """Also numbers the frames, so that a minibatch's rows can find their ratios."""
        self._frames = batch.numel()
        self._updates: list[dict[str, Tensor]] = []
        numbers = torch.arange(self._frames).view(*batch.shape, 1)
        return {**super().prepare(batch), "frame": numbers.repeat(1, 1, self.context.agents)}

    def learn(self, sampler: BatchSampler) -> Mapping[str, float]:
        """The first group's learner leads all groups' updates."""
        team = [each for each in self.context.learners.values() if isinstance(each, HappoLearner)]
        if self is team[0]:
            agents = [(each, agent) for each in team for agent in range(each.context.agents)]
            factor = torch.ones(self._frames, device=self.context.device)
            for place in from_leader(torch.randperm(len(agents)).tolist()):
                learner, agent = agents[place]
                factor = factor * learner.learn_agent(sampler, agent, factor)
        return self.metrics(self._updates)

    def learn_agent(self, sampler: BatchSampler, agent: int, factor: Tensor) -> Tensor:
        """Updates one agent, with a `factor` for each frame. Returns its new ratio in each."""
        with self._turn_of(agent):
            for _ in range(self.epochs):
                for minibatch in sampler.epoch():
                    own = minibatch[self.context.group]
                    own.set("advantage", own["advantage"] * factor[own["frame"]][..., None])
                    self._updates.append(self.update(minibatch))
            return self._ratios(sampler)

    @contextmanager
    def _turn_of(self, agent: int) -> Iterator[None]:
        """A block in which only this agent's networks run, and no loss can move the others'."""
        others = [c for n in self.networks.values() for c in n.copies if c is not n.copies[agent]]
        self._agent = self.actor.only = self.critic.only = agent
        try:
            with frozen(nn.ModuleList(others)):
                yield
        finally:
            self.actor.only = self.critic.only = None

    def loss_weights(self, minibatch: TensorDictBase) -> LossWeights:
        is_own = torch.arange(self.context.agents, device=self.context.device) == self._agent
        return LossWeights(*(each * is_own for each in super().loss_weights(minibatch)))

    @torch.no_grad()
    def _ratios(self, sampler: BatchSampler) -> Tensor:
        """Returns each frame's ratio, which is 1 where the agent did not act."""
        ratios = torch.ones(self._frames + 1, device=self.context.device)  # the last is a spare
        for minibatch in sampler.epoch():
            own, (outputs, _) = minibatch[self.context.group], self.actor.unroll(minibatch)
            distribution = self.policy.distribution_of(outputs, own.get("action_mask", None))
            log_ratio = distribution.log_prob(own["raw_action"]) - own["log_prob"]
            acted = self.loss_weights(minibatch).acting > 0
            ratios[torch.where(acted, own["frame"], self._frames)] = log_ratio.exp()
        return ratios[:-1]
