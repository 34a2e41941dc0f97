"""Reads a Minari dataset through Minari's own storage classes, one episode at a time."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from shapewright.dataset import Block, DataFile, Rows, missing_package
from shapewright.diagnostics import Fault
from shapewright_plugins.datasets.tables import nested_rows

_PER_STEP = {"rewards": "rewards", "terminateds": "terminations", "truncateds": "truncations"}


def read(file: DataFile) -> Iterator[Block]:
    """Yields the steps of each episode as one `Block`. `file` is the dataset's `metadata.json`."""
    try:
        from minari.dataset.minari_storage import MinariStorage

        metadata = MinariStorage.read_raw_metadata(file.path.parent)
        if not {"observation_space", "action_space"} <= metadata.keys():
            raise ValueError("it lacks its spaces, so Minari would run the env that it names")
        storage, steps_read = MinariStorage.read(file.path.parent), 0
        for episode in storage.get_episodes(range(storage.total_episodes)):
            # Tuple spaces with one reward for each entry are several agents, as in a live env.
            agent_shape = np.shape(episode["rewards"])[1:]
            has_agents = agent_shape and isinstance(episode["actions"], tuple)
            agents = range(agent_shape[0]) if has_agents else [None]
            rows = [_agent_rows(file, episode, agent, steps_read) for agent in agents]
            steps_read += len(episode["rewards"])
            yield Block(rows, steps_read / max(steps_read, metadata["total_steps"], 1))
    except ImportError as error:
        raise missing_package(error.name or "h5py", "'shapewright[minari]'") from None
    except Fault:
        raise
    except Exception as error:  # a damaged dataset can raise any exception
        reason = f"{type(error).__name__}: {str(error)[:120]}"
        raise file.fault(f"this is not a whole Minari dataset: {reason}") from None


def _agent_rows(file: DataFile, episode: Mapping[str, Any], agent: int | None, start: int) -> Rows:
    """Returns one agent's steps of an episode. `start` counts the steps of earlier episodes.

    `agent` is an index into Tuple spaces, or None in a single-agent dataset.
    """
    steps = len(episode["rewards"])
    observed = {"obs": episode["observations"]}
    for name in ("action_mask", "state"):
        if name in file.columns and name in (episode["infos"] or ()):
            observed[name] = episode["infos"][name]
    columns = {name: _select(episode[source], agent) for name, source in _PER_STEP.items()}
    columns["actions"] = nested_rows(_select(episode["actions"], agent))
    for name, values in observed.items():
        entries = nested_rows(values if name == "state" else _select(values, agent))
        if len(entries) != steps + 1:
            subject = "`observations`" if name == "obs" else f"`{name}` in the infos"
            message = (
                f"{subject} of episode {episode['id']} has {len(entries):,} entries, "
                f"but its {steps:,} steps need {steps + 1:,}"
            )
            fix = "store the entry from `reset`, and then one from each `step`"
            raise file.mismatch(message, help=fix)
        columns |= {name: entries[:-1], f"new_{name}": entries[1:]}
    columns |= {"eps_id": [int(episode["id"])] * steps, "t": np.arange(steps)}
    places = [(None, start + step + 1) for step in range(steps)]
    if agent is None:
        return Rows(None, columns, places, in_env_units=True)
    columns["agent_index"] = [agent] * steps
    rows = Rows(f"agent_{agent}", columns, places, in_env_units=True)
    done = np.logical_or(columns["terminateds"], columns["truncateds"]).ravel()
    return rows[: done.argmax() + 1] if done.any() else rows


def _select(values: Any, agent: int | None) -> Any:
    if agent is None:
        return values
    if isinstance(values, tuple):
        return values[agent]
    return values[:, agent] if values.ndim > 1 else values
