"""The policy of one group, and a run's policies with all that is needed to act with them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NoReturn, Protocol, Self

from tensordict import TensorDictBase
from torch import Tensor

from shapewright.acting.chain import Preprocessor, Statistics
from shapewright.acting.distributions import ActionHead, action_head
from shapewright.backend.devices import CPU
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.fault import DivergedError
from shapewright.diagnostics.run_codes import CANNOT_EXPORT, NOT_FINITE
from shapewright.envs.placement import action_specs, live_groups
from shapewright.plan import Plan

CHECKSUM = "checksum"
"""An optional output of a policy: the sum of its network's outputs. The actor checks it for NaN."""


class Policy(Protocol):
    """Chooses the actions of one group. It does not need a learner or a network.

    A policy whose randomness is only exploration noise sets `is_stochastic = False`.
    """

    def act(self, observations: TensorDictBase, /, *, explore: bool) -> Mapping[str, Tensor]:
        """Returns one step's `action`, greedy unless `explore`, and extras such as `log_prob`."""


class RandomPolicy:
    """Samples uniformly among the legal actions."""

    def __init__(self, group: str, head: ActionHead) -> None:
        self._group, self._head = group, head

    def act(self, observations: TensorDictBase, *, explore: bool) -> Mapping[str, Tensor]:
        agents = observations.get(self._group)
        raw_action = self._head.random(agents.shape, agents.get("action_mask", None))
        return {"action": self._head.action(raw_action)}


@dataclass(frozen=True)
class RunPolicy:
    """All groups' policies with their transforms and statistics: what an `Actor` is built from."""

    plan: Plan
    """The run's Plan, from which an `Actor` takes the transforms and the number of envs."""
    policies: Mapping[str, Policy]
    """Each learning group's policy. A group that only fixed policies play has no entry."""
    preprocess: Preprocessor = field(default_factory=lambda: Preprocessor((), CPU))
    statistics: Statistics = field(default_factory=dict)
    sampled: bool | None = None
    """Whether sampled actions scored better than greedy ones. None before any evaluation."""

    @property
    def stochastic(self) -> set[str]:
        """The groups whose policy was trained as a distribution over actions."""
        return {group for group, policy in self.policies.items() if _is_stochastic(policy)}

    def exploring(self, sample: bool | None = None) -> set[str]:
        """Returns the groups that sample their actions: all if `sample`, and none if it is False.

        With None it returns the stochastic groups, unless greedy actions have evaluated better.
        """
        if sample is None:
            return set() if self.sampled is False else self.stochastic
        return set(self.policies) if sample else set()

    def for_envs(self, count: int) -> Self:
        return replace(self, plan=self.plan.for_envs(count))

    def group_named(self, name: str | None, agent: int | None = None) -> str:
        """Validates a group's name from the user. For None, returns the run's only group.

        Raises a Fault unless all its networks, or the network of one `agent`, have been trained.
        """
        if name in self.policies or (name is None and len(self.policies) == 1):
            self._require_trained(group := name or next(iter(self.policies)), agent)
            return group
        if name in self.plan.groups or not self.policies:
            message = f"`{name or self.plan.groups[0]}` has not learnt in this run"
            raise Fault(CANNOT_EXPORT(message))
        message = f"the run has no group `{name}`" if name else "the run has several groups"
        fix = f"name {listing(self.policies, 'or')} as the group"
        raise Fault(CANNOT_EXPORT(message, help=fix))

    def _require_trained(self, group: str, agent: int | None) -> None:
        untrained = [p.agent for p in self.plan.policies if p.group == group and p.agent]
        if not untrained or self.plan.learning[group].recipe.get("share_parameters"):
            return
        if agent is not None:
            names = live_groups(self.plan)[group].agents[agent : agent + 1]
            untrained = [name for name in untrained if name in names]
        if untrained:
            message = f"the network of {listing(untrained)} was never trained"
            note = "each agent has a network of its own, and `policies` played this one"
            raise Fault(CANNOT_EXPORT(message, notes=[note]))


def random_policy(plan: Plan) -> RunPolicy:
    actions = action_specs(plan).items()
    return RunPolicy(plan, {g: RandomPolicy(g, action_head(action)) for g, action in actions})


def diverged(message: str) -> DivergedError:
    """Returns the error for a NaN or an infinity that training has produced."""
    fix = "lower `algorithm.lr`, or scale very large observations and rewards"
    return DivergedError(NOT_FINITE(message, "algorithm.lr", help=fix))


def refuse_non_finite_outputs(group: str) -> NoReturn:
    raise diverged(f"the policy of `{group}` gives numbers that are not finite")


def _is_stochastic(policy: Policy) -> bool:
    inner = getattr(policy, "policy", None)  # a learner or a warm-up policy acts through another
    return bool(getattr(policy, "is_stochastic", inner is None or _is_stochastic(inner)))
