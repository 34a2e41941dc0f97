"""Keys name tensors as TorchRL does, written with dots: `next.archers.reward`."""

from collections.abc import Callable, Mapping
from typing import Any, Final

NEXT: Final = "next"
STATE: Final = "state"
FLAGS: Final = ("done", "terminated", "truncated")
INDEX, WEIGHT, VALID, STEPS = "index", "priority_weight", "valid", "steps_to_next_obs"
"""Keys that a sample may gain: each row's buffer index, its importance weight, a flag that is
False on a sequence's padding, and the number of steps in its n-step return."""
HIDDEN, NEXT_HIDDEN = "hidden", "next_hidden"
"""The names of a group's recurrent state before and after its policy acts: `GROUP.hidden`."""
BURN_IN: Final = "_burn_in"
"""The key, in a minibatch or its `next`, of earlier steps on which a recurrent network warms up."""
LAST_ACTION: Final = "last_action"
TAKEN_ACTION: Final = "taken_action"
"""A group's key for its actions as other groups' critics read them: one-hot, or from -1 to 1."""
TAKEN: Final = ("shape", "device", "dtype", "space")
"""The names that TorchRL's `Composite` does not allow as keys."""
RESERVED: Final = (NEXT, STATE, "collector", *FLAGS, INDEX, WEIGHT, VALID, *TAKEN)
"""The top-level names of a batch. A group cannot have one of these names."""
WHOLE_TEAM: Final = "[*]"
"""The suffix of a network input that holds all agents' values, with `agent` as a feature axis."""


def nested(key: str) -> Any:
    """Returns a dotted key as the tuple that indexes a TensorDict."""
    return tuple(key.split("."))


def is_plain_name(name: str) -> bool:
    """Returns whether TorchRL allows this name for an entry of a dict observation."""
    return bool(name) and "." not in name and not name.startswith("_") and name not in TAKEN


def following(key: str) -> str:
    """Returns `next.KEY`, the key of the same value after the step."""
    return f"{NEXT}.{key}"


def group_of(key: str) -> str | None:
    """Returns the group that a key belongs to, or None for a key that all agents share."""
    first, _, rest = key.removeprefix(f"{NEXT}.").partition(".")
    return first if rest and first not in RESERVED else None


def under(key: str, prefix: str) -> bool:
    """Returns whether `key` equals `prefix` or is nested inside it."""
    return key == prefix or key.startswith(f"{prefix}.")


def subtree(
    leaves: Mapping[str, Any], key: str, node: Callable[[dict[str, Any]], Any] = dict
) -> Any:
    """Returns `leaves[key]`, or nests the dotted keys below `key`. `node` wraps each dict."""
    if key in leaves:
        return leaves[key]
    inner = (leaf.removeprefix(f"{key}.") for leaf in leaves if under(leaf, key))
    names = dict.fromkeys(path.partition(".")[0] for path in inner)
    return node({name: subtree(leaves, f"{key}.{name}", node) for name in names})


def renamed(key: str, group: str, name: str) -> str:
    """Returns the key with `group` renamed to `name`. Other groups' keys are unchanged."""
    prefix = f"{NEXT}." if under(key, NEXT) else ""
    return prefix + name + key.removeprefix(prefix + group) if group_of(key) == group else key


def is_observation(key: str) -> bool:
    """Returns whether a key belongs to an observation or the state, or a transform added it."""
    group = group_of(key)
    is_added = key in (f"{group}.agent_id", f"{group}.{LAST_ACTION}")
    return is_added or under(key, STATE) or under(key, f"{group}.observation")


def is_action_mask(key: str) -> bool:
    """Returns whether a key is `GROUP.action_mask` or `next.GROUP.action_mask`."""
    return key.removeprefix(f"{NEXT}.") == f"{group_of(key)}.action_mask"


def info_key(group: str, name: str) -> str:
    """Returns the key of the entry `name` in the `info` of a group's agents."""
    return f"{group}.info.{name}"


def is_info(key: str) -> bool:
    return key.removeprefix(f"{NEXT}.").startswith(info_key(str(group_of(key)), ""))


def is_carried(key: str) -> bool:
    """Returns whether a key has a `next.` copy: an observation, a mask or a recurrent state."""
    group = group_of(key)
    names = ("mask", "acting", "action_mask", HIDDEN)
    return is_observation(key) or key in (f"{group}.{name}" for name in names)
