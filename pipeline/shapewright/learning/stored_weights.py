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
"""(old, new) prefixes of weight names. They also apply to what follows a leading `target_`."""
_DROPPED = ("alpha_init", "target_entropy")
"""Constants that old SAC checkpoints hold among the weights, and that loading ignores."""


def migrate_weights(saved: Mapping[str, Tensor], expected: Collection[str]) -> dict[str, Tensor]:
    """Renames an old checkpoint's weights to the current names, which `expected` lists."""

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
