"""A Minari dataset, read by Minari itself, an episode at a time."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from shapewright.dataset import Block, DataFile, Rows
from shapewright.diagnostics import Fault
from shapewright.diagnostics.data_codes import DATA_DIFFERS
from shapewright.envs.making import missing_package
from shapewright_plugins.datasets.values_impl import rows_of_leaves

_PER_STEP = {"rewards": "rewards", "terminateds": "terminations", "truncateds": "truncations"}


def read(file: DataFile) -> Iterator[Block]:
    """`file` is the dataset's `metadata.json`. A row's number counts the steps of all episodes."""
    try:
        from minari.dataset.minari_storage import MinariStorage

        metadata = MinariStorage.read_raw_metadata(file.path.parent)
        if not {"observation_space", "action_space"} <= metadata.keys():
            raise ValueError(
                "it lacks its spaces, for which Minari would run the env that it names"
            )
        storage, done = MinariStorage.read(file.path.parent), 0
        for episode in storage.get_episodes(range(storage.total_episodes)):
            rows = list(_rows(file, episode, done))
            done += len(episode["rewards"])
            yield Block(rows, done / max(done, metadata["total_steps"], 1))
    except ImportError as error:
        name = error.name or "h5py"
        raise missing_package(name, "'shapewright[minari]'", "dataset.path") from None
    except Fault:
        raise
    except Exception as error:  # a damaged dataset can raise any
        reason = f"{type(error).__name__}: {str(error)[:120]}"
        raise file.fault(f"it is not a whole Minari dataset: {reason}") from None


def _rows(file: DataFile, episode: Mapping[str, Any], done: int) -> Iterator[Rows]:
    """With a reward for each, the entries of Tuple spaces are agents, as in a live env."""
    steps, agents = len(episode["rewards"]), np.shape(episode["rewards"])[1:]
    has_agents = bool(agents) and isinstance(episode["actions"], tuple)
    carried = {"obs": episode["observations"]}
    for name in ("action_mask", "state"):
        if name in file.columns and name in (episode["infos"] or ()):
            carried[name] = episode["infos"][name]
    for agent in range(agents[0]) if has_agents else [None]:

        def own(values: Any, agent: int | None = agent) -> Any:
            if agent is None:
                return values
            if isinstance(values, tuple):
                return values[agent]
            return values[:, agent] if values.ndim > 1 else values

        columns = {name: own(episode[source]) for name, source in _PER_STEP.items()}
        columns |= {"actions": rows_of_leaves(own(episode["actions"]))}
        for name, values in carried.items():
            listed = rows_of_leaves(values if name == "state" else own(values))
            if len(listed) != steps + 1:
                found = "`observations`" if name == "obs" else f"`{name}` in the infos"
                message = (
                    f"{found} of episode {episode['id']} has {len(listed):,} entries, "
                    f"but its {steps:,} steps need {steps + 1:,}"
                )
                fix = "store the entry from `reset`, and then one from each `step`"
                raise file.fault(message, code=DATA_DIFFERS, help=fix)
            columns |= {name: listed[:-1], f"new_{name}": listed[1:]}
        columns |= {"eps_id": [int(episode["id"])] * steps, "t": np.arange(steps)}
        columns |= {"agent_index": [agent] * steps} if has_agents else {}
        policy = f"agent_{agent}" if has_agents else None
        places = [(None, done + step + 1) for step in range(steps)]
        rows = Rows(policy, columns, places, in_env_units=True)
        is_done = np.logical_or(columns["terminateds"], columns["truncateds"]).ravel()
        yield rows[: is_done.argmax() + 1] if has_agents and is_done.any() else rows
