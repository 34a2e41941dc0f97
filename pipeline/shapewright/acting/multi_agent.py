"""The policies of all groups as one, which fills in the learners' actions of a step."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from typing import Any, Self

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.acting.distributions import action_head
from shapewright.acting.opponents.lineup import Seating
from shapewright.acting.policy import Policy, RandomPolicy, is_stochastic
from shapewright.acting.transforms import Preprocessor
from shapewright.backend.devices import deferring_checks, downloaded
from shapewright.backend.tensors import leaves
from shapewright.backend.trace import Trace
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.run_codes import CANNOT_EXPORT
from shapewright.envs.placement import action_specs, live_groups
from shapewright.plan import Plan
from shapewright.shapes.keys import nested
from shapewright.tracking import Sink

Act = Callable[[TensorDictBase], TensorDictBase]
"""Writes every group's action into a step, and returns the step."""


class MultiAgentPolicy:
    """A policy for each group that learns, with the Plan and the normalisers' statistics.

    With a `trace`, its first step is compared with the Plan's `policy` stage.
    """

    def __init__(
        self,
        plan: Plan,
        policies: Mapping[str, Policy],
        preprocess: Preprocessor,
        trace: Trace | None = None,
    ) -> None:
        self.plan, self.policies, self.preprocess = plan, policies, preprocess
        self.trace = trace or Trace(plan, Sink())
        self.statistics: dict[str, Any] = {}
        """What the env's transforms have gathered, by stage."""
        self.seating: Seating | None = None
        """The fixed players of the envs that are made for it."""
        self.sampled = None if plan.evaluation.sample == "auto" else plan.evaluation.sample
        """Whether sampled actions scored better than greedy ones. None until an evaluation."""
        self.stochastic = {group for group, policy in policies.items() if is_stochastic(policy)}
        self._is_to_be_traced = trace is not None

    def against(self, seating: Seating | None) -> Self:
        """Returns the policy as it is now, with other fixed players."""
        other = copy(self)
        other.seating = seating
        return other

    def for_envs(self, count: int) -> Self:
        """Returns the policy as it is now, for acting in another number of envs."""
        if count == self.plan.envs:
            return self
        other = copy(self)
        other.plan, other._is_to_be_traced = self.plan.for_envs(count), False
        other.trace = Trace(other.plan, Sink(), self.trace.warn)
        return other

    def samples(self, group: str) -> bool:
        """Whether a group samples its actions when it acts as its run has recorded.

        Before any evaluation, a stochastic policy samples, as it does in training.
        """
        return self.sampled is not False and group in self.stochastic

    def acting(self, sample: bool | None = None) -> Act:
        """Returns the policy with sampled or greedy actions, or by default as recorded."""
        if sample is None:
            return partial(self, explore=set(filter(self.samples, self.policies)))
        return partial(self, explore=sample)

    def act(self, step: TensorDictBase, *, explore: bool | set[str] = True) -> dict[str, Tensor]:
        """Returns every group's action and planned `acts`, by dotted key.

        `explore` holds for all groups, or names those that explore.
        """
        observations = self.preprocess(step)
        exploring = explore if isinstance(explore, set) else self.policies if explore else ()
        acts = {
            f"{group}.{name}": tensor
            for group, policy in self.policies.items()
            for name, tensor in policy.act(observations, explore=group in exploring).items()
        }
        if self._is_to_be_traced and step.shape[0] == self.plan.envs:  # evaluation may use fewer
            self._is_to_be_traced = False
            self.trace.observe("policy", leaves(step) | leaves(observations) | acts)
        return acts

    def __call__(self, step: TensorDictBase, *, explore: bool | set[str] = True) -> TensorDictBase:
        """Writes the actions into `step`, on the env's device, wherever the networks are."""
        with deferring_checks():
            acts = self.act(step.copy(), explore=explore)
            acts = acts if step.device and step.device.type != "cpu" else downloaded(acts)
        for key, tensor in acts.items():
            step.set(nested(key), tensor)
        return step

    def group_named(self, name: str | None, agent: int | None = None) -> str:
        """Returns the group that a user means, who need not name the only one.

        Raises a Fault unless all its networks, or that of one `agent`, have been trained.
        """
        if name in self.policies or (name is None and len(self.policies) == 1):
            self._require_trained(group := name or next(iter(self.policies)), agent)
            return group
        message = f"the run has no group `{name}`" if name else "the run has several groups"
        if name in self.plan.groups or not self.policies:
            raise Fault(
                CANNOT_EXPORT(f"`{name or self.plan.groups[0]}` has not learnt in this run")
            )
        raise Fault(
            CANNOT_EXPORT(message, help=f"name {listing(self.policies, 'or')} as the group")
        )

    def _require_trained(self, group: str, agent: int | None) -> None:
        """Raises a Fault if the group's policy has a network that no learner has played with."""
        fixed = [each.agent for each in self.plan.policies if each.group == group and each.agent]
        if fixed and not self.plan.learning[group].recipe.get("share_parameters"):
            if agent is not None:
                own = live_groups(self.plan)[group].agents[agent : agent + 1]
                fixed = [name for name in fixed if name in own]
            if fixed:
                message = f"the network of {listing(fixed)} was never trained"
                note = "each agent has a network of its own, and `policies` played this one"
                raise Fault(CANNOT_EXPORT(message, notes=[note]))

    def greedy(self, step: TensorDictBase) -> TensorDictBase:
        return self(step, explore=False)


def random_policy(plan: Plan) -> MultiAgentPolicy:
    """Returns the policy in which every group acts at random."""
    heads = {group: action_head(action) for group, action in action_specs(plan).items()}
    policies = {group: RandomPolicy(group, head) for group, head in heads.items()}
    return MultiAgentPolicy(plan, policies, Preprocessor((), torch.device("cpu")))
