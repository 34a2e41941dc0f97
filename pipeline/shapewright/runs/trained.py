"""Opens a run's policy in order to evaluate it, render a video, or record a dataset."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from shapewright.building import build
from shapewright.checker import Verdict
from shapewright.checker.findings import UNUSED
from shapewright.component import DatasetFormat
from shapewright.config import Config
from shapewright.config.overrides import parse
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.record import Warn, ignore
from shapewright.diagnostics.run_codes import LOGGING_FAILED, UNREADABLE_DATA
from shapewright.outputs import Output
from shapewright.plan import Plan
from shapewright.registry import components
from shapewright.runs.compatibility import refuse_other_networks
from shapewright.runs.folder import RunFolder
from shapewright.runs.importing import runtime_imported
from shapewright.runs.locking import locked
from shapewright.runs.loggers import wandb_for
from shapewright.runs.planning import check_config
from shapewright.runs.pools import with_pools_listed
from shapewright.runs.reopening import check_surroundings, load_config
from shapewright.runs.source_runs import load_source_runs, named_runs
from shapewright.tracking import Tracker

if TYPE_CHECKING:
    from tensordict import TensorDictBase

    from shapewright.acting.evaluation import Evaluation
    from shapewright.acting.opponents.assignments import Opponents
    from shapewright.learning.evaluator import Evaluator
    from shapewright.learning.learners import Learners, SourceRuns

_ONLY_FOR_TRAINING = re.compile(
    r"algorithm|init|self_play\.(?!groups)|dataset|checkpoint|distributed|buffer(?!\.transforms)"
    r"|eval\.(every|score|goal|video)|env\.curriculum|collector\.(total_frames|frames_per_batch|workers)"
)


@dataclass(frozen=True, kw_only=True)
class PolicySource:
    """A policy to evaluate, export or record: a checked config and, if trained, its weights."""

    config: Config
    verdict: Verdict
    plan: Plan
    warn: Warn
    folder: RunFolder | None = None
    state: dict[str, Any] | None = None
    overridden: Sequence[str] = ()
    """The keys that the user has overridden when opening the run."""
    resized_from: Plan | None = None
    """The Plan used in training, if overrides (e.g. more agents) may have resized the critics."""

    @classmethod
    def untrained(
        cls, config: Config, stored_plan: Plan | None = None, warn: Warn = ignore
    ) -> "PolicySource":
        verdict = check_config(config := with_pools_listed(config), trained=stored_plan)
        if verdict.plan is None:
            raise Fault(*verdict.diagnostics)
        return cls(
            config=config, verdict=verdict, plan=verdict.plan, warn=lambda d: warn(config.locate(d))
        )

    @classmethod
    def trained(cls, path: Path, overrides: Sequence[str], warn: Warn) -> "PolicySource":
        """Opens a run's folder or one of its checkpoints, and checks the stored config again."""
        path = path.absolute()
        folder = RunFolder.of(path)
        config, stored_plan = load_config(folder, overrides), folder.plan()
        source = cls.untrained(config, stored_plan, warn)
        with config.locating():
            resized_from = refuse_other_networks(stored_plan, source.plan) if stored_plan else None
        check_surroundings(folder, config, warn)
        with runtime_imported():
            from shapewright.backend import checkpoints
            from shapewright.backend.devices import for_this_machine
        state = checkpoints.of_run(path if path.is_file() else folder.checkpoints, warn)["team"]
        keys = [parse(text).key_or_group for text in overrides]
        for key in filter(_ONLY_FOR_TRAINING.match, keys):
            source.warn(UNUSED(f"`{key}` bears only on training, which is over", key))
        with config.locating():
            plan = for_this_machine(source.plan, stored_plan, source.warn)
        opened = replace(source, folder=folder, state=state, overridden=keys)
        return replace(opened, plan=plan, resized_from=resized_from)

    def learners(self, envs: int | None = None) -> "Learners":
        """Builds each group's learner, with any trained weights, for `envs` envs if given."""
        with runtime_imported():
            from shapewright.learning.learners import load_learners
            from shapewright.learning.resizing import load_actors
        plan = self.plan.for_envs(envs) if envs else self.plan
        if trained := self.resized_from:
            learning = {g: trained.learning[g] for g in trained.learning if g in plan.learning}
            source = load_learners(trained.replace(learning=learning), self.state)
            return load_actors(plan, source, self.warn)
        return load_learners(plan, self.state, self.warn)

    def _learners_for(self, episodes: int) -> "Learners":
        with runtime_imported():
            from shapewright.acting.evaluation import evaluation_envs
        return self.learners(evaluation_envs(self.plan, episodes))

    def opponents(self) -> "Opponents":
        with runtime_imported():
            from shapewright.acting.opponents.assignments import Opponents
        return Opponents(self.plan, self._source_runs())

    def _evaluator(self) -> "Evaluator":
        with runtime_imported():
            from shapewright.learning.evaluator import Evaluator
        return Evaluator(self.plan, self._source_runs())

    def _source_runs(self) -> "SourceRuns":
        runs = named_runs(self.plan.all_fixed_policies)
        return load_source_runs(self.config, runs, self.plan.device, self.warn)

    def evaluation(
        self, episodes: int | None, *, sample: bool | None
    ) -> tuple["Evaluation", dict[str, float]]:
        """Plays `episodes`. Returns their results, and the metrics plus `frames` and `episodes`.

        If `sample` is None, the policy samples or acts greedily as in its run's last evaluation.
        """
        count = episodes or self.plan.evaluation.episodes or self.plan.envs
        learners = self._learners_for(count)
        tries_both = "eval.sample" in self.overridden and self.plan.evaluation.sample == "auto"
        mode: bool | Literal["auto"] | None = "auto" if sample is None and tries_both else sample
        result = self._evaluator().evaluate(
            learners,
            sample=mode,
            episodes=episodes if self.plan.evaluation.episodes else count,
            seed=self._evaluation_seed(),
        )
        return result, {"frames": learners.progress.frames, "episodes": count} | result.metrics

    def video_file(self, path: Path | None) -> Output:
        """Returns the file to write a video to: `path`, or else a free name in the run's folder."""
        assert self.folder is not None
        subject = f"video of {self.folder.outcome().wandb_id}"
        if path is None:
            return Output(self.folder.path / "video.gif", subject).or_numbered()
        (output := Output(path, subject)).require_free("move it away, or name another file")
        return output

    def write_video(self, output: Output, *, sample: bool | None) -> int:
        """Writes one episode as a GIF. Returns the number of steps."""
        gif, steps = self._evaluator().film(self.learners(1), sample, self._evaluation_seed())
        output.write(gif)
        return steps

    def episodes(self, count: int, *, sample: bool | None) -> list["TensorDictBase"]:
        """Plays evaluation episodes in the run's env, and returns a `[time]` batch for each."""
        learners = self._learners_for(count)
        from shapewright.acting.evaluation import new_rollout, warn_of_cut_episodes
        from shapewright.acting.recording import episode_batches

        policy, assignment = learners.policy, self.opponents().evaluation_assignment()
        with new_rollout(
            policy, policy.exploring(sample), assignment, learners.trace, self._evaluation_seed()
        ) as rollout:
            batches, cut = episode_batches(rollout, count)
        warn_of_cut_episodes(self.plan, cut, count, self.warn)
        return batches

    def _evaluation_seed(self) -> int:
        from shapewright.acting.evaluation import evaluation_seed, held_out_seed

        plan = self.plan
        return held_out_seed(plan.seed) if "seed" in self.overridden else evaluation_seed(plan)

    def send_to_wandb(self, video: Path, warn: Warn) -> None:
        assert self.folder is not None
        if wandb := wandb_for(self.folder, self.folder.outcome(), self.verdict, warn):
            try:
                with locked(self.folder.path):
                    tracker = Tracker([wandb], warn)
                    tracker.open(self.plan)
                    tracker.video(video)
                    tracker.close(failed=False)
            except Fault as fault:
                notes = [d.message for d in fault.diagnostics]
                warn(LOGGING_FAILED("the video was not sent to W&B", notes=notes))

    def record(self, path: Path, episodes: int, seed: int, *, policy: str) -> int:
        """Writes a dataset of `sampled`, `greedy` or `random` play. Returns its number of steps."""
        writers: dict[str, Any] = {}
        for dataset_format in components(DatasetFormat).values():
            if writer := dataset_format().writer():
                writers |= dict.fromkeys(dataset_format.suffixes, writer)
        if path.suffix not in writers:
            message = f"a dataset cannot be written as `{path.name}`"
            raise Fault(UNREADABLE_DATA(message, help=f"end its name in {listing(writers, 'or')}"))
        output = Output(path, f"recording {secrets.token_hex()}")  # never replaces a file
        output.require_free()
        learners = self._learners_for(episodes)
        from shapewright.acting.evaluation import new_rollout, warn_of_cut_episodes
        from shapewright.acting.policy import random_policy
        from shapewright.acting.recording import Recording
        from shapewright.backend import randomness

        acting, trace = learners.policy, learners.trace
        if policy == "random":
            acting = replace(acting, policies=random_policy(self.plan).policies)
        # Episodes' ids must differ between recordings that may be read as one dataset.
        outcome = self.folder.outcome() if self.folder else None
        origin = f"{outcome.wandb_id} {outcome.place}" if outcome else self.plan.config
        name = hashlib.sha256(f"{origin} {learners.progress.frames} {policy} {seed}".encode())
        env_seed = randomness.derive_seed(seed, episodes)
        exploring = acting.exploring(policy != "greedy")
        assignment = self.opponents().assignment(seed=env_seed)
        collector = new_rollout(acting, exploring, assignment, trace, env_seed)
        with collector as rollout, output.open() as file:
            recording = Recording(rollout)
            blocks = recording.blocks(episodes, name.hexdigest()[:6])
            build(writers[path.suffix], file=file, blocks=blocks)
        warn_of_cut_episodes(self.plan, recording.cut, episodes, trace.warn)
        return recording.steps
