"""The policies of all groups as one, which fills in the learners' actions of a step."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, Self

import torch
from tensordict import TensorDictBase
from torch import Tensor

from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.run_codes import CANNOT_EXPORT
from shapewright.plan import Plan
from shapewright.runtime.devices import deferring_checks, downloaded
from shapewright.runtime.envs.placement import action_specs
from shapewright.runtime.envs.transforms import Preprocessor
from shapewright.runtime.opponents.lineup import Seating
from shapewright.runtime.policies.distributions import action_head
from shapewright.runtime.policies.policy import Policy, RandomPolicy
from shapewright.runtime.tensors import leaves
from shapewright.runtime.trace import Trace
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
        self._is_to_be_traced = trace is not None

    def against(self, seating: Seating | None) -> Self:
        """Returns the policy as it is now, with other fixed players."""
        other = copy(self)
        other.seating = seating
        return other

    def act(self, step: TensorDictBase, *, explore: bool = True) -> dict[str, Tensor]:
        """Returns every group's action and planned `acts`, by dotted key."""
        observations = self.preprocess(step)
        acts = {
            f"{group}.{name}": tensor
            for group, policy in self.policies.items()
            for name, tensor in policy.act(observations, explore=explore).items()
        }
        if self._is_to_be_traced:
            self._is_to_be_traced = False
            self.trace.observe("policy", leaves(step) | leaves(observations) | acts)
        return acts

    def __call__(self, step: TensorDictBase, *, explore: bool = True) -> TensorDictBase:
        """Writes the actions into `step`, on the env's device, wherever the networks are."""
        with deferring_checks():
            acts = self.act(step.copy(), explore=explore)
            acts = acts if step.device and step.device.type != "cpu" else downloaded(acts)
        for key, tensor in acts.items():
            step.set(nested(key), tensor)
        return step

    def group_named(self, name: str | None) -> str:
        """Returns the group that a user means, who need not name the only one."""
        if name in self.policies or (name is None and len(self.policies) == 1):
            return name or next(iter(self.policies))
        message = f"the run has no group `{name}`" if name else "the run has several groups"
        if name in self.plan.groups or not self.policies:
            raise Fault(
                CANNOT_EXPORT(f"`{name or self.plan.groups[0]}` has not learnt in this run")
            )
        raise Fault(
            CANNOT_EXPORT(message, help=f"name {listing(self.policies, 'or')} as the group")
        )

    def greedy(self, step: TensorDictBase) -> TensorDictBase:
        return self(step, explore=False)


def random_policy(plan: Plan) -> MultiAgentPolicy:
    """Returns the policy in which every group acts at random."""
    heads = {group: action_head(action) for group, action in action_specs(plan).items()}
    policies = {group: RandomPolicy(group, head) for group, head in heads.items()}
    return MultiAgentPolicy(plan, policies, Preprocessor((), torch.device("cpu")))
