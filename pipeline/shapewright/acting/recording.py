"""Records episodes as a dataset, or as the frames of a video."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
from PIL import Image

from shapewright.acting.evaluation import new_rollout
from shapewright.acting.opponents.players import Assignment
from shapewright.acting.policy import RunPolicy
from shapewright.acting.rollout import Rollout
from shapewright.backend.tensors import as_numpy
from shapewright.backend.trace import Trace
from shapewright.dataset import Block
from shapewright.dataset.rows import rows_of
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.envs.values import Array, Arrays
from shapewright.shapes.keys import following

_BLOCK_BYTES = 32 * 2**20
_VIDEO_SIZE, _COLOURS = 480, 64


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


def video_frames(
    policy: RunPolicy,
    exploring: Collection[str],
    assignment: Assignment,
    trace: Trace,
    seed: int,
    max_steps: int,
) -> list[Image.Image]:
    """Plays one episode. Returns a small image of the first env before each step."""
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
    return images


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
