"""Draws `media/envs.png`, with one env of each family. Some need a display, so use `xvfb-run`."""

from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import shapewright
from shapewright.backend.trace import Trace
from shapewright.envs.encoding import random_actions
from shapewright.envs.placement import local_vector_env
from shapewright.tracking import Sink

_STEPS = {
    "kaz": 90,
    "simple_tag": 3,
    "smax": 5,
    "overcooked": 60,
    "navigation": 5,
    "multiwalker": 5,
    "lbf": 1,
    "rware": 30,
    "pursuit": 5,
    "mamujoco": 3,
    "battle": 20,
    "connect_four": 12,
}
"""The random steps to play in each preset before it is drawn."""


def _picture(preset: str, steps: int) -> Any:
    plan = shapewright.check(f"env={preset}").plan
    assert plan is not None
    plan, rng = plan.for_envs(1, render=True), np.random.default_rng(0)
    with closing(local_vector_env(plan, Trace(plan, Sink()))) as env:
        values = env.reset(np.ones(1, bool), [0])
        for _ in range(steps):
            values = env.step(random_actions(plan.specs("env"), values, rng))
        return np.array(env.render())


def main() -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    # Each env gets a new process, because the libraries' OpenGL contexts disturb each other.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        pictures = list(pool.map(_picture, _STEPS, _STEPS.values()))
    for axes, preset, picture in zip(figure.subplots(2, 6).flat, _STEPS, pictures, strict=True):
        axes.imshow(picture)
        axes.set(title=preset, xticks=[], yticks=[])
    figure.savefig(Path(__file__).with_name("media") / "envs.png", dpi=110)


if __name__ == "__main__":
    main()
