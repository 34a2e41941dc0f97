"""Builds every group's learner from a Plan, and saves and restores them together."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, cast

import torch
from torch import nn

from shapewright.acting.multi_agent import MultiAgentPolicy
from shapewright.acting.transforms import Preprocessor
from shapewright.backend import randomness
from shapewright.backend.checkpoints import refusing_mismatch
from shapewright.backend.collectives import copy_from_leader, world_size
from shapewright.backend.devices import device_of
from shapewright.backend.tensors import cloned
from shapewright.backend.trace import Trace
from shapewright.building import build, prepared
from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn, ignore
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.envs.placement import action_specs
from shapewright.learning.added_weights import AddedWeights
from shapewright.learning.context import LearnerContext, Progress
from shapewright.learning.learner import Learner, policy_of, weights_of
from shapewright.learning.networks import GroupNetwork
from shapewright.learning.optimiser import Optimiser, unaveraged
from shapewright.learning.sampler import BatchSampler
from shapewright.plan import Plan
from shapewright.shapes.batches import agent_axes
from shapewright.targets import bound, imported, importing_from
from shapewright.tracking import Sink


class Learners(Mapping[str, Learner]):
    """The learners by group, with their progress and the policy that they make up."""

    def __init__(self, plan: Plan, trace: Trace) -> None:
        self.device = device_of(plan.device)
        self.progress = Progress(plan.total_frames, plan.frames_per_batch)
        with importing_from(plan.folders):
            preprocess, step = Preprocessor(plan.sample_transforms, self.device), plan.specs("env")
        self._learners: dict[str, Learner] = {}
        self.networks: dict[str, dict[str, list[GroupNetwork]]] = {g: {} for g in plan.learning}
        """Each group's `LearnerContext.networks`."""
        actions = action_specs(plan)
        contexts = {}
        for group, learning in plan.learning.items():
            contexts[group] = LearnerContext(
                group=group,
                agents=agent_axes(step)[group].size,
                action=actions[group],
                learning=learning,
                device=self.device,
                preprocessor=preprocess,
                trace=trace,
                progress=self.progress,
                agent_rows=f"{group}.agent_index" in plan.specs("sample"),
                actions=actions,
                learners=self._learners,
                networks=self.networks[group],
            )
            with importing_from(plan.folders):
                self._learners[group] = _learner(contexts[group])
        self._added_weights = {group: AddedWeights(context) for group, context in contexts.items()}
        for added in self._added_weights.values():
            added.adopt()
        policies = {group: policy_of(learner) for group, learner in self.items()}
        self.policy = MultiAgentPolicy(plan, policies, preprocess, trace)

    def __getitem__(self, group: str) -> Learner:
        return self._learners[group]

    def __iter__(self) -> Iterator[str]:
        return iter(self._learners)

    def __len__(self) -> int:
        return len(self._learners)

    def learn(self, group: str, sampler: BatchSampler) -> Mapping[str, float]:
        """Lets one group's learner update its networks. Returns its metrics."""
        metrics = self[group].learn(sampler)
        self._added_weights[group].require_trained()
        for network in chain.from_iterable(self.networks[group].values()):
            network.update_statistics(sampler.epoch)
        return metrics

    def require_averaging(self) -> None:
        """Raises a Fault if a learner's gradients would not be averaged over the processes."""
        for group, learner in self.items() if world_size() > 1 else ():
            parts = learner.parts().values()
            is_own = any(isinstance(part, torch.optim.Optimizer) for part in parts)
            if is_own or not any(isinstance(part, Optimiser) for part in parts):
                raise unaveraged(f"the learner of `{group}`")

    def follow_leader(self) -> None:
        """Takes the leader's weights. Batch norms would drift apart, as would unlike CPUs."""
        for learner in self.values() if world_size() > 1 else ():
            modules = [part for part in learner.all_parts().values() if isinstance(part, nn.Module)]
            copy_from_leader(each for module in modules for each in weights_of(module).values())

    def state_dict(self) -> dict[str, Any]:
        return {
            "frames": self.progress.frames,
            "learners": {group: learner.state_dict() for group, learner in self.items()},
            "statistics": self.policy.statistics,
            "sampled": self.policy.sampled,
        }

    def snapshot(self, groups: Iterable[str]) -> dict[str, Any]:
        """Returns a copy of the `state_dict` that has only those groups, and no optimiser."""
        return {
            "frames": self.progress.frames,
            "learners": {group: self[group].snapshot() for group in groups},
            "statistics": cloned(self.policy.statistics),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.progress.frames, self.policy.statistics = state["frames"], state["statistics"]
        if self.policy.plan.evaluation.sample == "auto":
            self.policy.sampled = state.get("sampled")
        with refusing_mismatch():
            for group, learner in self.items():
                learner.load_state_dict(state["learners"][group])


def load_learners(plan: Plan, state: Mapping[str, Any] | None, warn: Warn = ignore) -> Learners:
    """Returns learners outside any run, with the saved `state` if there is one, or a Fault."""
    with randomness.isolated():
        learners = Learners(plan, Trace(plan, Sink(), warn))
    if state:
        learners.load_state_dict(state)
    return learners


def _learner(context: LearnerContext) -> Learner:
    """Builds the recipe's learner or, with the same settings, the user's subclass of it."""
    if (call := context.learning.learner) is None:
        return cast(Learner, build(context.learning.recipe, setup=context))
    stock, own = prepared(context.learning.recipe), imported(call.target, call.key)
    base = stock.func if isinstance(stock.func, type) else Learner
    if not (isinstance(own, type) and issubclass(own, base)):
        message = f"`{call.target}` is not a subclass of this algorithm's `{base.__name__}`"
        fix = "derive it from that, or choose the algorithm that it is for"
        raise Fault(CANNOT_BUILD(message, call.key, help=fix))
    if own is not base and (name := min(stock.keywords.keys() & vars(own).keys(), default=None)):
        message = f"`{call.target}` sets `{name}`, which the algorithm's setting would overrule"
        fix = f"set `algorithm.{name}`, or rename yours"
        raise Fault(CANNOT_BUILD(message, call.key, help=fix))
    try:
        make = bound(call, setup=context, **stock.keywords)
    except Fault as fault:
        note = "in a subclass marked `@dataclass(kw_only=True)`, each field is an argument"
        raise Fault(*(replace(each, notes=(note,)) for each in fault.diagnostics)) from None
    return cast(Learner, make())
