"""Plays episodes for a dataset, or for a film."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from PIL import Image
from tensordict import TensorDictBase
from torchrl.envs import TransformedEnv

from shapewright.acting.evaluation import evaluation_env, rollout
from shapewright.acting.multi_agent import Act, MultiAgentPolicy
from shapewright.dataset import Block
from shapewright.dataset.recording import rows_of
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.envs.values import Array
from shapewright.envs.vector_env import Arrays
from shapewright.shapes.keys import NEXT, following, nested

_HELD_BYTES = 32 * 2**20
_FILM_SIZE, _COLOURS = 480, 64


class Recording:
    """Records steps as the env gave them, since training on them applies the transforms again.

    Only the flags are the transforms', which may end an episode. So does `max_steps`.
    """

    def __init__(self, env: TransformedEnv, act: Act, max_steps: int) -> None:
        self._env, self._act, self._max_steps = env, act, max_steps
        self._groups = [key[0] for key in env.action_keys]
        self.steps = self.cut = 0
        """How many steps have been recorded, and how many episodes reached `max_steps`."""

    def blocks(self, episodes: int, name: str) -> Iterator[Block]:
        envs = self._env.batch_size[0]
        for first in range(0, episodes, envs):
            ids = [f"{name}-{number}" for number in range(first, min(episodes, first + envs))]
            held: list[Arrays] = []
            start = 0
            for t, (step, running) in enumerate(rollout(self._env, self._act, self._max_steps), 1):
                held.append(self._raw(step, running.numpy(), is_last=t == self._max_steps))
                self.steps += int(running[: len(ids)].sum())
                if t == self._max_steps:
                    self.cut += int((running & ~step.get((NEXT, "done"))[:, 0])[: len(ids)].sum())
                if len(held) * sum(array.nbytes for array in held[0].values()) > _HELD_BYTES:
                    yield from _blocks(held, self._groups, ids, start)
                    held, start = [], t
            yield from _blocks(held, self._groups, ids, start)

    def _raw(self, step: TensorDictBase, running: Array, *, is_last: bool) -> Arrays:
        base: Any = self._env.base_env
        raw: Arrays = base.last_step()
        for group in self._groups:
            ended, cut = (following(f"{group}.{flag}") for flag in ("terminated", "truncated"))
            raw[ended] = step.get(nested(ended)).numpy()
            raw[cut] = step.get(nested(cut)).numpy() | (~raw[ended] & is_last)
            raw[f"{group}.mask"] = raw[f"{group}.mask"] & running[:, None]
            reward = following(f"{group}.reward")
            raw[reward] = np.where(running[:, None, None], raw[reward], np.float32(0))
        return raw


def filmed(policy: MultiAgentPolicy, act: Act, max_steps: int, seed: int) -> list[Image.Image]:
    """Returns a small picture of what the first env shows before each step of an episode."""
    pictures = []
    with ExitStack() as cleanup:
        with _drawing():
            env: Any = cleanup.enter_context(evaluation_env(policy, seed))

        def watched(now: TensorDictBase) -> TensorDictBase:
            with _drawing():
                shown = env.base_env.vector_env.picture()
                picture = Image.fromarray(np.asarray(shown, np.uint8))
            picture.thumbnail((_FILM_SIZE, _FILM_SIZE))
            pictures.append(picture.convert("RGB").quantize(_COLOURS, dither=Image.Dither.NONE))
            return act(now)

        for _ in rollout(env, watched, max_steps):
            pass
    return pictures


@contextmanager
def _drawing() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # whatever an env raises that cannot draw, or has no screen
        cause = error.diagnostics[0].message if isinstance(error, Fault) else repr(error)
        fix = (
            'with `render_mode="rgb_array"`, `render()` must return an array; VMAS needs a display'
        )
        raise Fault(CANNOT_BUILD(f"the env cannot be filmed: {cause}", help=fix)) from error


def _blocks(held: list[Arrays], groups: list[str], ids: list[str], start: int) -> Iterator[Block]:
    steps = {key: np.stack([each[key] for each in held], 1) for key in held[0]} if held else {}
    for env, episode in enumerate(ids if held else ()):
        own = {key: array[env] for key, array in steps.items()}
        if rows := list(rows_of(own, groups, episode, start)):
            yield Block(rows)
