"""Which envs have a twin, and under which arguments."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from shapewright.component import EnvSource, Recipe, recipe


class _Coverage(NamedTuple):
    twin: str
    free: Collection[str]
    """The arguments that may have any value."""
    fixed: Mapping[str, Collection[Any]]
    """The values that the others may have."""


_KAZ = (
    *("num_archers", "num_knights", "max_zombies", "max_arrows", "spawn_delay", "max_cycles"),
    *("killable_archers", "killable_knights", "line_death"),
)
_MPE = ("max_cycles", "continuous_actions", "dynamic_rescaling", "benchmark_data")
_MPE_GAME = (*_MPE, "curriculum", "terminate_on_success")
_UNWATCHED = {"render_mode": (None, "rgb_array")}
_SEES_ALL = dict.fromkeys(("num_agent_neighbors", "num_landmark_neighbors", "radius"), (None,))
_SEES_ALL_IN_ORDER = _UNWATCHED | _SEES_ALL | {"knn_mode": ("compact", "masked")}

_TWINS = {
    "butterfly/knights_archers_zombies-v11": _Coverage(
        "kaz.twin.KazTwin", _KAZ, _UNWATCHED | {"obs_method": ("vector", "vector-masked")}
    ),
    "mpe/simple_spread-v4": _Coverage(
        "mpe.twin.SpreadTwin", (*_MPE_GAME, "N", "local_ratio"), _SEES_ALL_IN_ORDER
    ),
    "mpe/simple_tag-v4": _Coverage(
        "mpe.twin.TagTwin",
        (*_MPE_GAME, "num_good", "num_adversaries", "num_obstacles"),
        _SEES_ALL_IN_ORDER,
    ),
    "mpe/simple_speaker_listener-v4": _Coverage("mpe.twin.SpeakerListenerTwin", _MPE, _UNWATCHED),
}


def twin_of(source: EnvSource) -> Recipe | str | None:
    """Returns the recipe of a PettingZoo env's twin, or the argument that it does not cover."""
    if (coverage := _TWINS.get(source.id or "")) is None:
        return None
    for name, value in source.args.items():
        if name not in coverage.free and value not in coverage.fixed.get(name, ()):
            return f"`{name}: {value}`"
    return recipe(f"shapewright_plugins.twins.{coverage.twin}")
