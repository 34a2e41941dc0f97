"""Every group's learner, with all that they need to act in an env."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torchrl.envs import TransformedEnv

from shapewright.building import build
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import MACHINE_LACKS
from shapewright.plan import Device, Plan
from shapewright.runtime import randomness
from shapewright.runtime.checkpoints import fitting
from shapewright.runtime.envs.batched import batched_env
from shapewright.runtime.envs.transforms import Preprocessor, freeze, load_statistics
from shapewright.runtime.learning.learner import Learner, LearnerContext, Progress
from shapewright.runtime.policies.policy import Policy
from shapewright.runtime.rollout.evaluation import Act, episode_returns
from shapewright.runtime.trace import Trace
from shapewright.shapes.batches import agent_axes
from shapewright.simulation.vector_env import VectorEnv

EVALUATION_SEED = 2**63
"""No run can have it as its own, so none is scored on the episodes that it trained on."""


class Team:
    def __init__(self, plan: Plan, trace: Trace) -> None:
        self.plan, self.trace = plan, trace
        self.device = _device(plan.device)
        self.read = Preprocessor(plan.sample_transforms, self.device)
        self.progress = Progress(plan.total_frames, plan.frames_per_batch)
        self.statistics: dict[str, Any] = {}
        """What the transforms have gathered, by stage."""
        self.learners = {group: self._learner(group) for group in plan.learning}
        self.policy = Policy(plan, self.learners, self.read, trace)
        self.greedy: Act = partial(self.policy.forward, explore=False)

    def env(self, seed: int | None, vector_env: VectorEnv | None = None) -> TransformedEnv:
        """New envs, under transforms that have the statistics and leave them as they are."""
        env = batched_env(self.plan, self.trace, seed, vector_env)
        with fitting():
            load_statistics(env, self.plan, self.statistics)
        freeze(env)
        return env

    @contextmanager
    def playing(self, seed: int = EVALUATION_SEED) -> Iterator[TransformedEnv]:
        """How often a run is evaluated changes neither its training nor its scores."""
        with randomness.apart(seed), closing(self.env(seed)) as env:
            yield env

    def evaluate(self, act: Act | None = None, episodes: int | None = None) -> dict[str, Tensor]:
        """Returns of the greedy policy, or of `act`, in new envs with fixed seeds."""
        settings = self.plan.evaluation
        with self.playing() as env:
            count = episodes or settings.episodes
            return episode_returns(env, act or self.greedy, count, settings.max_steps)

    def state_dict(self) -> dict[str, Any]:
        return {
            "frames": self.progress.frames,
            "learners": {group: each.state_dict() for group, each in self.learners.items()},
            "statistics": self.statistics,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.progress.frames, self.statistics = state["frames"], state["statistics"]
        with fitting():
            for group, learner in self.learners.items():
                learner.load_state_dict(state["learners"][group])

    def _learner(self, group: str) -> Learner:
        step, learning = self.plan.specs("env"), self.plan.learning[group]
        setup = LearnerContext(
            group=group,
            agents=agent_axes(step)[group].size,
            action=step[f"{group}.action"].over(),
            learning=learning,
            device=self.device,
            read=self.read,
            trace=self.trace,
            progress=self.progress,
            agent_rows=f"{group}.agent_index" in self.plan.specs("sample"),
        )
        learner: Learner = build(learning.recipe, setup=setup)
        return learner


def _device(wanted: Device) -> torch.device:
    has_cuda = wanted != "cpu" and torch.cuda.is_available()
    if wanted == "cuda" and not has_cuda:
        message = f"`device` is `cuda`, but torch {torch.__version__} finds no CUDA device"
        raise Fault(MACHINE_LACKS(message, "device", help="use `device=auto` or `device=cpu`"))
    return torch.device("cuda" if has_cuda else "cpu")
