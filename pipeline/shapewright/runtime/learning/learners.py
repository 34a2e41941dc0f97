"""Builds every group's learner from a Plan, and saves and restores them together."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from shapewright.building import build
from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn, ignore
from shapewright.diagnostics.run_codes import MACHINE_LACKS
from shapewright.plan import Device, Plan
from shapewright.runtime import randomness
from shapewright.runtime.checkpoints import refusing_mismatch
from shapewright.runtime.envs.transforms import Preprocessor
from shapewright.runtime.learning.context import LearnerContext, Progress
from shapewright.runtime.learning.learner import Learner, policy_of
from shapewright.runtime.policies.multi_agent import MultiAgentPolicy
from shapewright.runtime.trace import Trace
from shapewright.shapes.batches import agent_axes
from shapewright.tracking import Sink


class Learners(Mapping[str, Learner]):
    """The learners by group, with their progress and the policy that they make up."""

    def __init__(self, plan: Plan, trace: Trace) -> None:
        self.device = _device(plan.device)
        self.progress = Progress(plan.total_frames, plan.frames_per_batch)
        preprocess, step = Preprocessor(plan.sample_transforms, self.device), plan.specs("env")
        self._learners: dict[str, Learner] = {}
        for group, learning in plan.learning.items():
            context = LearnerContext(
                group=group,
                agents=agent_axes(step)[group].size,
                action=step[f"{group}.action"].over(),
                learning=learning,
                device=self.device,
                read=preprocess,
                trace=trace,
                progress=self.progress,
                agent_rows=f"{group}.agent_index" in plan.specs("sample"),
            )
            self._learners[group] = build(learning.recipe, setup=context)
        policies = {group: policy_of(learner) for group, learner in self.items()}
        self.policy = MultiAgentPolicy(plan, policies, preprocess, trace)

    def __getitem__(self, group: str) -> Learner:
        return self._learners[group]

    def __iter__(self) -> Iterator[str]:
        return iter(self._learners)

    def __len__(self) -> int:
        return len(self._learners)

    def state_dict(self) -> dict[str, Any]:
        return {
            "frames": self.progress.frames,
            "learners": {group: learner.state_dict() for group, learner in self.items()},
            "statistics": self.policy.statistics,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.progress.frames, self.policy.statistics = state["frames"], state["statistics"]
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


def _device(wanted: Device) -> torch.device:
    has_cuda = wanted != "cpu" and torch.cuda.is_available()
    if wanted == "cuda" and not has_cuda:
        message = f"`device` is `cuda`, but torch {torch.__version__} finds no CUDA device"
        raise Fault(MACHINE_LACKS(message, "device", help="use `device=auto` or `device=cpu`"))
    return torch.device("cuda" if has_cuda else "cpu")
