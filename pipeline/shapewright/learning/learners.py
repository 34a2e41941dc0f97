"""Builds every group's learner from a Plan, and saves and restores them together."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple, cast

import torch
from tensordict import TensorDictBase
from torch import nn

from shapewright.acting.chain import Preprocessor
from shapewright.acting.policy import RunPolicy
from shapewright.backend import randomness
from shapewright.backend.checkpoints import refusing_mismatch
from shapewright.backend.collectives import copy_from_leader, world_size
from shapewright.backend.devices import deferring_checks, device_of
from shapewright.backend.graphs.compiler import Compiler
from shapewright.backend.tensors import cloned
from shapewright.backend.trace import Trace
from shapewright.building import build, build_partial
from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn, ignore
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.envs.placement import action_specs
from shapewright.learning.added_weights import AddedWeights
from shapewright.learning.context import LearnerContext, Progress
from shapewright.learning.gradient_learner import GradientLearner
from shapewright.learning.intrinsic_rewards import add_intrinsic_reward, has_intrinsic_reward
from shapewright.learning.learner import Learner, policy_of, weights_of
from shapewright.learning.networks import GroupNetwork
from shapewright.learning.optimiser import Optimiser, unaveraged
from shapewright.learning.sampler import BatchSampler
from shapewright.plan import Plan
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import NEXT, STATE, under
from shapewright.targets import bind_target, import_target, importing_from
from shapewright.tracking import Sink
from shapewright.usercode.source_lines import line_in_methods


class Learners(Mapping[str, Learner]):
    """The learners by group, with the run's progress and running statistics."""

    def __init__(self, plan: Plan, trace: Trace) -> None:
        self.plan, self.trace, self.device = plan, trace, device_of(plan.device)
        self.statistics: dict[str, Any] = {}
        """The running statistics of the Plan's transforms, by stage."""
        self.sampled = None if plan.evaluation.sample == "auto" else plan.evaluation.sample
        """Whether to sample actions: `eval.sample` or, for `auto`, whether that beat greedy."""
        self.progress = Progress(plan.total_frames, plan.frames_per_batch)
        self.compiler = Compiler()
        with importing_from(plan.folders):
            self.preprocess = Preprocessor(plan.sample_transforms, self.device)
        self._learners: dict[str, Learner] = {}
        self.networks: dict[str, dict[str, list[GroupNetwork]]] = {g: {} for g in plan.learning}
        """The built networks by group and planned name: the online network, then any target."""
        actions = action_specs(plan)
        contexts = self.contexts = dict[str, LearnerContext]()
        self._intrinsic_rewards: dict[str, float] = {}
        for group, learning in plan.learning.items():
            contexts[group] = LearnerContext(
                group=group,
                agents=agent_axes(plan.specs("env"))[group].size,
                action=actions[group],
                learning=learning,
                device=self.device,
                preprocessor=self.preprocess,
                trace=trace,
                progress=self.progress,
                compiler=self.compiler,
                agent_rows=f"{group}.agent_index" in plan.specs("sample"),
                actions=actions,
                specs={
                    key.removeprefix(f"{group}."): spec.over()
                    for key, spec in plan.specs("sample").items()
                    if under(key, group) or under(key, STATE)
                },
                learners=self._learners,
                networks=self.networks[group],
            )
            with importing_from(plan.folders):
                learner = self._learners[group] = _build_learner(contexts[group])
                _call_build(learner, contexts[group].key_of_learner)
            if plan.dataset and has_intrinsic_reward(learner):
                message = "`intrinsic_reward` is for collected batches, and this run has a dataset"
                raise Fault(CANNOT_BUILD(message, contexts[group].key_of_learner, "dataset.path"))
            if isinstance(learner, GradientLearner):
                nn.ModuleList(_modules(learner.parts())).to(self.device)
        self._added_weights = {group: AddedWeights(context) for group, context in contexts.items()}
        for added in self._added_weights.values():
            added.adopt()
        self._policies = {group: policy_of(learner) for group, learner in self.items()}

    @property
    def policy(self) -> RunPolicy:
        """All groups' policies with the transforms' current statistics, for building an `Actor`."""
        return RunPolicy(self.plan, self._policies, self.preprocess, self.statistics, self.sampled)

    def __getitem__(self, group: str) -> Learner:
        return self._learners[group]

    def __iter__(self) -> Iterator[str]:
        return iter(self._learners)

    def __len__(self) -> int:
        return len(self._learners)

    def prepare(self, batch: TensorDictBase) -> None:
        """Adds intrinsic rewards to a collected batch, and then the learners' own tensors."""
        for group, learner in self.items():
            if has_intrinsic_reward(learner):
                self._intrinsic_rewards[group] = add_intrinsic_reward(self.contexts[group], batch)
        device = batch[NEXT, "done"].device
        for group, learner in self.items():
            for name, tensor in learner.prepare(batch).items():
                batch.set((group, name), tensor.to(device))

    @deferring_checks()
    def learn(self, group: str, sampler: BatchSampler) -> Mapping[str, float]:
        if joint_update := type(self[group]).joint_update:
            members = [other for other in self.values() if type(other).joint_update is joint_update]
            if self[group] is members[0]:
                joint_update(members, sampler)
        if not isinstance(self[group], GradientLearner):
            self.compiler.note_eager(f"the update of `{group}`", "it is no `GradientLearner`")
        metrics = self[group].learn(sampler)
        self._added_weights[group].require_trained()
        for network in chain.from_iterable(self.networks[group].values()):
            network.update_statistics(sampler.epoch)
        if group in self._intrinsic_rewards:
            return {**metrics, "intrinsic_reward": self._intrinsic_rewards[group]}
        return metrics

    def require_averaging(self) -> None:
        """Raises a Fault if a learner's gradients would not be averaged over the processes."""
        for group, learner in self.items():
            parts = learner.parts().values()
            has_torch_optimiser = any(isinstance(part, torch.optim.Optimizer) for part in parts)
            has_optimiser = any(isinstance(part, Optimiser) for part in parts)
            if world_size() > 1 and (has_torch_optimiser or not has_optimiser):
                raise unaveraged(f"the learner of `{group}`")

    def follow_leader(self) -> None:
        """Overwrites every process's weights with rank 0's, so that they cannot drift apart."""
        if world_size() > 1:
            for learner in self.values():
                modules = _modules(learner.all_parts())
                copy_from_leader(w for module in modules for w in weights_of(module).values())

    def state_dict(self) -> dict[str, Any]:
        return {
            "frames": self.progress.frames,
            "learners": {group: learner.state_dict() for group, learner in self.items()},
            "statistics": self.statistics,
            "sampled": self.sampled,
        }

    def snapshot(self, groups: Iterable[str]) -> dict[str, Any]:
        """Returns a copy of the `state_dict` that has only those groups, and no optimiser."""
        return {
            "frames": self.progress.frames,
            "learners": {group: self[group].snapshot() for group in groups},
            "statistics": cloned(self.statistics),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.progress.frames, self.statistics = state["frames"], state["statistics"]
        if self.plan.evaluation.sample == "auto":
            self.sampled = state.get("sampled")
        with refusing_mismatch():
            for group, learner in self.items():
                learner.load_state_dict(state["learners"][group])


def load_learners(plan: Plan, state: Mapping[str, Any] | None, warn: Warn = ignore) -> Learners:
    """Builds learners outside a training run, and loads any saved `state` into them."""
    with randomness.isolated():
        learners = Learners(plan, Trace(plan, Sink(), warn))
    if state:
        learners.load_state_dict(state)
    return learners


class Trained(NamedTuple):
    """A run's Plan, and its learners' state from a checkpoint or a snapshot."""

    plan: Plan
    state: Mapping[str, Any]

    def learners(self, group: str) -> Learners:
        """Builds and loads the learner of one group only."""
        learning = {group: self.plan.learning[group]}
        return load_learners(self.plan.model_copy(update={"learning": learning}), self.state)

    def policy(self, group: str) -> RunPolicy:
        return self.learners(group).policy


SourceRuns = Mapping[str, Trained]
"""The runs that `init` and frozen policies load weights from, by their `source_key` in the Plan."""


def _modules(parts: Mapping[str, Any]) -> list[nn.Module]:
    return [part for part in parts.values() if isinstance(part, nn.Module)]


def _call_build(learner: Learner, key: str) -> None:
    """Calls a learner's `build`, and raises a Fault if that hides one of its parts or methods."""
    before = dict(vars(learner))
    learner.build()
    for name, value in vars(learner).items():
        old = before.get(name, getattr(type(learner), name, None))
        if value is not old and not isinstance(old, int | float | str | None):
            message = f"`build` assigns `self.{name}`, which the learner has already"
            origin = line_in_methods(learner, "build", name=name)
            raise Fault(CANNOT_BUILD(message, key, help="choose another name", origin=origin))


def _build_learner(context: LearnerContext) -> Learner:
    if (call := context.learning.learner) is None:
        return cast(Learner, build(context.learning.recipe, setup=context))
    builtin, subclass = build_partial(context.learning.recipe), import_target(call.target, call.key)
    base = builtin.func if isinstance(builtin.func, type) else Learner
    if not (isinstance(subclass, type) and issubclass(subclass, base)):
        message = f"`{call.target}` is not a subclass of this algorithm's `{base.__name__}`"
        fix = "derive it from that, or choose the algorithm that it is for"
        raise Fault(CANNOT_BUILD(message, call.key, help=fix))
    if subclass is not base and (
        name := min(builtin.keywords.keys() & vars(subclass).keys(), default=None)
    ):
        message = f"`{call.target}` sets `{name}`, which the algorithm's setting would overrule"
        fix = f"set `algorithm.{name}`, or rename yours"
        raise Fault(CANNOT_BUILD(message, call.key, help=fix))
    try:
        make = bind_target(call, setup=context, **builtin.keywords)
    except Fault as fault:
        note = "in a subclass marked `@dataclass(kw_only=True)`, each field is an argument"
        raise Fault(*(replace(error, notes=(note,)) for error in fault.diagnostics)) from None
    return cast(Learner, make())
