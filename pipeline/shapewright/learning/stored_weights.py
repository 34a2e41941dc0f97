"""Migrates the names of weights in older checkpoints, which followed TorchRL's loss modules."""

from collections.abc import Collection, Mapping

from torch import Tensor

_RENAMED = (
    ("actor_network_params.module.0.", "actor."),
    ("actor_network_params.network.", "actor."),
    ("copies.", "actor.copies."),
    ("critic_params.", "critic.network."),
    ("local_value_network_params.network.", "q."),
    ("mixer_network_params.module.", "mixer."),
    ("qvalue_network_params.", "critics."),
    ("value_network_params.", "critic."),
    ("value_network_params.network.", "q."),
)
"""Old and new prefixes. They also apply after `target_`."""
_DROPPED = ("alpha_init", "target_entropy")
"""Constants that SAC's first checkpoints hold among the weights."""


def migrate_weights(saved: Mapping[str, Tensor], expected: Collection[str]) -> dict[str, Tensor]:
    """Returns saved weights under today's names. A name changes only into an `expected` one."""

    def new_name(name: str) -> str:
        target = "target_" if name.startswith("target_") else ""
        candidates = [
            target + new + name.removeprefix(target + old)
            for old, new in _RENAMED
            if name.startswith(target + old)
        ]
        return next((new for new in (name, *candidates) if new in expected), name)

    kept = (name for name in saved if name in expected or name not in _DROPPED)
    return {new_name(name): saved[name] for name in kept}
