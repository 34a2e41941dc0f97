"""Records episodes as a dataset, as TensorDicts, or as a video."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from io import BytesIO

import numpy as np
from PIL import Image
from tensordict import TensorDictBase

from shapewright.acting.evaluation import new_rollout
from shapewright.acting.opponents.players import Assignment
from shapewright.acting.policy import RunPolicy
from shapewright.acting.rollout import Rollout
from shapewright.backend.tensors import Nesting, as_numpy
from shapewright.backend.trace import Trace
from shapewright.dataset import Block
from shapewright.dataset.rows import rows_of
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.envs.values import Array, Arrays
from shapewright.shapes import TIME, Axis
from shapewright.shapes.keys import NEXT, following

_BLOCK_BYTES = 32 * 2**20
_VIDEO_SIZE, _COLOURS = 480, 64
_MAX_VIDEO_STEPS = 1000
"""The step at which a video's episode is cut off, unless `eval.max_steps` is set."""


class Recording:
    """Plays a rollout's episodes, and turns their untransformed steps into dataset rows.

    Only the done flags are taken after the transforms, which may end an episode.
    """

    def __init__(self, rollout: Rollout) -> None:
        self._rollout, self._groups = rollout, rollout.plan.groups
        self.steps = self.cut = 0
        """How many steps have been recorded, and how many episodes reached `eval.max_steps`."""

    def blocks(self, episodes: int, name: str) -> Iterator[Block]:
        """Plays episodes named `NAME-0`, `NAME-1`, ... Yields their steps in chunks, for saving."""
        envs, max_steps = self._rollout.plan.envs, self._rollout.plan.evaluation.max_steps
        for first in range(0, episodes, envs):
            ids = [f"{name}-{number}" for number in range(first, min(episodes, first + envs))]
            steps: list[Arrays] = []
            start = 0
            for t, (_, after, running) in enumerate(self._rollout.play_episodes(max_steps), 1):
                steps.append(self._env_step(after := as_numpy(after), running, t == max_steps))
                self.steps += int(running[: len(ids)].sum())
                if t == max_steps:
                    self.cut += int((running & ~after["done"][:, 0])[: len(ids)].sum())
                if len(steps) * sum(array.nbytes for array in steps[0].values()) > _BLOCK_BYTES:
                    yield from self._blocks(steps, ids, start)
                    steps, start = [], t
            if steps:
                yield from self._blocks(steps, ids, start)

    def _env_step(self, after: Arrays, running: Array, is_last: bool) -> Arrays:
        step = self._rollout.last_env_step()
        for group in self._groups:
            terminated, truncated = after[f"{group}.terminated"], after[f"{group}.truncated"]
            step[following(f"{group}.terminated")] = terminated
            step[following(f"{group}.truncated")] = truncated | (~terminated & is_last)
            step[f"{group}.mask"] = step[f"{group}.mask"] & running[:, None]
            reward = following(f"{group}.reward")
            step[reward] = np.where(running[:, None, None], step[reward], np.float32(0))
        return step

    def _blocks(self, steps: list[Arrays], ids: list[str], start: int) -> Iterator[Block]:
        stacked = {key: np.stack([step[key] for step in steps], 1) for key in steps[0]}
        for env, episode in enumerate(ids):
            arrays = {key: array[env] for key, array in stacked.items()}
            if rows := list(rows_of(arrays, self._groups, episode, start)):
                yield Block(rows)


def episode_batches(rollout: Rollout, episodes: int) -> tuple[list[TensorDictBase], int]:
    """Plays episodes. Returns a `[time]` batch for each, and how many reached `eval.max_steps`."""
    plan, batches = rollout.plan, []
    for first in range(0, episodes, plan.envs):
        steps: list[list[Arrays]] = [[] for _ in range(min(plan.envs, episodes - first))]
        for step, after, running in rollout.play_episodes(plan.evaluation.max_steps):
            values = as_numpy(step | {following(key): value for key, value in after.items()})
            for env in np.flatnonzero(running[: len(steps)]):
                steps[env].append({key: array[env].copy() for key, array in values.items()})
        for episode in steps:
            arrays = {key: np.stack([step[key] for step in episode]) for key in episode[0]}
            specs = {
                key: spec.over(Axis(TIME, len(episode)), *spec.batch[2:])
                for key, spec in plan.specs("collector").items()
            }
            batches.append(Nesting(specs, None)(arrays))
    return batches, sum(not batch[NEXT, "done"][-1] for batch in batches)


def film(
    policy: RunPolicy, exploring: Collection[str], assignment: Assignment, trace: Trace, seed: int
) -> tuple[bytes, int]:
    """Plays one episode. Returns a GIF with a small image before each step, and their number."""
    plan = policy.plan
    has_limit = "max_steps" in (plan.config.get("eval") or ())
    max_steps = plan.evaluation.max_steps if has_limit else _MAX_VIDEO_STEPS
    images: list[Image.Image] = []

    def render() -> None:
        with _explaining_render_errors():
            image = Image.fromarray(np.asarray(rollout.env.render(), np.uint8))
        image.thumbnail((_VIDEO_SIZE, _VIDEO_SIZE))
        images.append(image.convert("RGB").quantize(_COLOURS, dither=Image.Dither.NONE))

    with ExitStack() as cleanup:
        with _explaining_render_errors():
            rollout = cleanup.enter_context(new_rollout(policy, exploring, assignment, trace, seed))
        for _ in rollout.play_episodes(max_steps, render):
            pass
    gif = BytesIO()
    images[0].save(gif, "GIF", save_all=True, append_images=images[1:], duration=60, loop=0)
    return gif.getvalue(), len(images)


@contextmanager
def _explaining_render_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # an env that cannot render, or has no screen, may raise anything
        cause = error.diagnostics[0].message if isinstance(error, Fault) else repr(error)
        fix = (
            'with `render_mode="rgb_array"`, `render()` must return an array; VMAS needs a display'
        )
        raise Fault(CANNOT_BUILD(f"the env cannot be filmed: {cause}", help=fix)) from error
