"""What is done with a run's policy: scoring, filming, recording, and acting in a user's env."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, TYPE_CHECKING

from shapewright.building import build
from shapewright.checker import Verdict
from shapewright.checker.counts import UNUSED
from shapewright.component import DatasetFormat
from shapewright.config import Config
from shapewright.config.merging import MISSING
from shapewright.config.overrides import parse
from shapewright.diagnostics import Fault, listing
from shapewright.diagnostics.data_codes import UNREADABLE_DATA
from shapewright.diagnostics.record import Warn, ignore
from shapewright.diagnostics.run_codes import (
    FOLDER_UNUSABLE,
    LOGGING_FAILED,
)
from shapewright.jobs.borrowing import borrow, named_runs
from shapewright.jobs.checking import check_config
from shapewright.jobs.compatibility import refuse_other_networks
from shapewright.jobs.folder import RunFolder, locked
from shapewright.jobs.importing import runtime_imported
from shapewright.jobs.logs import wandb_for
from shapewright.outputs import atomic_write
from shapewright.plan import Plan
from shapewright.registry import components
from shapewright.tracking import Tracker

if TYPE_CHECKING:
    from shapewright.runtime.learning.learners import Learners
    from shapewright.runtime.opponents.seatings import Opponents
    from shapewright.runtime.rollout.evaluation import Evaluation

_ONLY_FOR_TRAINING = re.compile(
    r"algorithm|init|self_play\.(?!groups)|dataset|checkpoint|distributed|buffer(?!\.transforms)"
    r"|eval\.(every|score|goal)|collector\.(total_frames|frames_per_batch|workers)"
)
_LONGEST_FILM = 1000
"""In steps, unless `eval.max_steps` is set."""


@dataclass(frozen=True)
class PolicySource:
    """A checked config and, if it has been trained, what its checkpoint holds of the policy."""

    config: Config
    verdict: Verdict
    plan: Plan
    warn: Warn
    folder: RunFolder | None = None
    state: dict[str, object] | None = None
    seed: int | None = None
    """That of an override, which takes the place of the fixed seeds of evaluation."""

    @classmethod
    def untrained(
        cls, config: Config, earlier: Plan | None = None, warn: Warn = ignore
    ) -> "PolicySource":
        verdict = check_config(config, trained=earlier)
        if verdict.plan is None:
            raise Fault(*verdict.diagnostics)
        return cls(config, verdict, verdict.plan, lambda warning: warn(config.locate(warning)))

    @classmethod
    def trained(cls, path: Path, overrides: Sequence[str], warn: Warn) -> "PolicySource":
        """Opens a run or a checkpoint. Its config is checked anew: no stored recipe is built."""
        path = path.absolute()
        folder = RunFolder.of(path)
        found = cls.untrained(folder.config(overrides), earlier := folder.plan(), warn)
        if earlier:
            refuse_other_networks(earlier, found.plan)
        with runtime_imported():
            from shapewright.runtime import checkpoints
            from shapewright.runtime.devices import for_this_machine
        state = checkpoints.of_run(path if path.is_file() else folder.checkpoints, warn)
        keys = [parse(text).key_or_group for text in overrides]
        for key in filter(_ONLY_FOR_TRAINING.match, keys):
            found.warn(UNUSED(f"`{key}` bears only on training, which is over", key))
        seed = found.plan.seed if "seed" in keys else None
        with found.config.locating():
            plan = for_this_machine(found.plan, earlier, found.warn)
        return replace(found, plan=plan, folder=folder, state=state["team"], seed=seed)

    def learners(self, envs: int | None = None, *, drawn: bool = False) -> "Learners":
        """Builds the learners, for another number of `envs` if one is given."""
        with runtime_imported():
            from shapewright.runtime.learning.learners import load_learners
        return load_learners(
            self.plan.for_envs(envs, drawn=drawn) if envs else self.plan, self.state, self.warn
        )

    def opponents(self) -> "Opponents":
        with runtime_imported():
            from shapewright.runtime.opponents.seatings import Opponents
        runs = named_runs(self.plan.fixed_policies)
        return Opponents(self.plan, borrow(self.config, runs, self.plan.device, self.warn))

    def evaluation(
        self, episodes: int | None, *, sample: bool
    ) -> tuple["Evaluation", dict[str, float]]:
        """Plays episodes. Returns them, and their metrics with `frames` and `episodes`."""
        learners = self.learners()
        from shapewright.runtime.rollout.evaluation import evaluate, evaluation_seed

        count = episodes or self.plan.evaluation.episodes or self.plan.envs
        policy = learners.policy.against(self.opponents().evaluation_seating())
        played = evaluate(policy, policy if sample else None, count, evaluation_seed(self.seed))
        return played, {"frames": learners.progress.frames, "episodes": count} | played.metrics()

    def film(self, path: Path, *, explore: bool) -> int:
        """Writes one episode as a GIF. Returns its steps."""
        policy = self.learners(1, drawn=True).policy.against(self.opponents().evaluation_seating())
        from shapewright.runtime.rollout.evaluation import evaluation_seed
        from shapewright.runtime.rollout.recording import filmed

        is_set = self.config.value("eval.max_steps") is not MISSING
        steps = self.plan.evaluation.max_steps if is_set else _LONGEST_FILM
        act = policy if explore else policy.greedy
        first, *rest = filmed(policy, act, steps, evaluation_seed(self.seed))
        with _writing(path) as file:
            first.save(file, "GIF", save_all=True, append_images=rest, duration=60, loop=0)
        return len(rest) + 1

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
                notes = [each.message for each in fault.diagnostics]
                warn(LOGGING_FAILED("the video was not sent to W&B", notes=notes))

    def record(self, path: Path, episodes: int, seed: int, *, policy: str) -> int:
        """Writes episodes of the `sampled`, `greedy` or `random` policy. Returns their steps."""
        formats = [each() for each in components(DatasetFormat).values()]
        writers = {
            suffix: own for each in formats if (own := each.writer()) for suffix in each.suffixes
        }
        if path.suffix not in writers:
            message = f"a dataset cannot be written as `{path.name}`"
            raise Fault(UNREADABLE_DATA(message, help=f"end its name in {listing(writers, 'or')}"))
        if path.exists():
            raise Fault(FOLDER_UNUSABLE(f"`{path}` is there already", help="name another `--out`"))
        learners = self.learners(min(episodes, self.plan.envs))
        from shapewright.runtime import randomness
        from shapewright.runtime.policies.multi_agent import Act, random_policy
        from shapewright.runtime.rollout.evaluation import evaluation_env, warn_of_cut_episodes
        from shapewright.runtime.rollout.recording import Recording

        acts: dict[str, Act] = {
            "sampled": learners.policy,
            "greedy": learners.policy.greedy,
            "random": random_policy(self.plan),
        }
        # Episodes' ids must differ between recordings that may be read as one dataset.
        outcome = self.folder.outcome() if self.folder else None
        made_by = f"{outcome.wandb_id} {outcome.place}" if outcome else self.plan.config
        name = hashlib.sha256(f"{made_by} {learners.progress.frames} {policy} {seed}".encode())
        env_seed = randomness.derived(seed, episodes)
        seated = learners.policy.against(self.opponents().seating())
        with evaluation_env(seated, env_seed) as env, _writing(path) as file:
            recording = Recording(env, acts[policy], self.plan.evaluation.max_steps)
            blocks = recording.blocks(episodes, name.hexdigest()[:6])
            build(writers[path.suffix], file=file, blocks=blocks)
        warn_of_cut_episodes(learners.policy, recording.cut, episodes)
        return recording.steps


@contextmanager
def _writing(path: Path) -> Iterator[IO[bytes]]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            yield file
    except OSError as error:
        raise Fault(FOLDER_UNUSABLE(f"`{path}` cannot be written: {error.strerror}")) from None
