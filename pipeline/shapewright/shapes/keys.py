"""Keys name tensors as TorchRL does, written with dots: `next.archers.reward`."""

from collections.abc import Callable, Mapping
from typing import Any, Final

NEXT: Final = "next"
STATE: Final = "state"
FLAGS: Final = ("done", "terminated", "truncated")
INDEX, WEIGHT, VALID, STEPS = "index", "priority_weight", "valid", "steps_to_next_obs"
"""What sampling may add, under TorchRL's names where it has them."""
HIDDEN, NEXT_HIDDEN = "hidden", "next_hidden"
"""Within a group: a recurrent policy's state before it acts, and after."""
TAKEN_ACTION: Final = "taken_action"
"""Within a group: its actions as others' critics read them, one-hot or from -1 to 1."""
TAKEN: Final = ("shape", "device", "dtype", "space")
"""Names that a TorchRL Composite keeps for itself."""
RESERVED: Final = (NEXT, STATE, "collector", *FLAGS, INDEX, WEIGHT, VALID, *TAKEN)
"""Names at the top of a batch, which a group cannot have."""
WHOLE_TEAM: Final = "[*]"
"""After a key among a network's inputs: all agents' values, with `agent` as a feature axis."""


def nested(key: str) -> Any:
    """The key as a tuple, which a TensorDict takes though its annotations say otherwise."""
    return tuple(key.split("."))


def is_plain_name(name: str) -> bool:
    """Whether a leaf of an observation may be called so."""
    return bool(name) and "." not in name and not name.startswith("_") and name not in TAKEN


def following(key: str) -> str:
    """The key of the same thing after the step."""
    return f"{NEXT}.{key}"


def group_of(key: str) -> str | None:
    """The group that a key belongs to. None for a key that all agents share."""
    first, _, rest = key.removeprefix(f"{NEXT}.").partition(".")
    return first if rest and first not in RESERVED else None


def under(key: str, prefix: str) -> bool:
    """Whether `key` is `prefix` or lies inside it."""
    return key == prefix or key.startswith(f"{prefix}.")


def subtree(
    leaves: Mapping[str, Any], key: str, node: Callable[[dict[str, Any]], Any] = dict
) -> Any:
    """The leaf at `key`, or those inside it, nested. `node` makes each level from its children."""
    if key in leaves:
        return leaves[key]
    inner = (leaf.removeprefix(f"{key}.") for leaf in leaves if under(leaf, key))
    names = dict.fromkeys(each.partition(".")[0] for each in inner)
    return node({name: subtree(leaves, f"{key}.{name}", node) for name in names})


def renamed(key: str, group: str, name: str) -> str:
    """The key that it would be if `group` were called `name`."""
    prefix = f"{NEXT}." * under(key, NEXT)
    return prefix + name + key.removeprefix(prefix + group) if group_of(key) == group else key


def is_observation(key: str) -> bool:
    """Whether a key is a leaf of the global state, or of what an agent observes."""
    group = group_of(key)
    return under(key, STATE) or under(key, f"{group}.observation") or key == f"{group}.agent_id"


def is_action_mask(key: str) -> bool:
    """Whether a key is a group's mask of legal actions, and not a leaf of that name."""
    return key.removeprefix(f"{NEXT}.") == f"{group_of(key)}.action_mask"


def info_key(group: str, name: str) -> str:
    """The key of a number from the `info` of a group's agents."""
    return f"{group}.info.{name}"


def is_info(key: str) -> bool:
    return key.removeprefix(f"{NEXT}.").startswith(info_key(str(group_of(key)), ""))


def is_carried(key: str) -> bool:
    """Whether a key describes the moment before a step, and so has a `next` twin."""
    group = group_of(key)
    names = ("mask", "acting", "action_mask", HIDDEN)
    return is_observation(key) or key in (f"{group}.{name}" for name in names)
