"""The adapter that `env.library: pettingzoo` selects, and the list of its envs' twins."""

from typing import ClassVar

from shapewright.component import EnvAdapter, EnvSource, Recipe, recipe
from shapewright_plugins.envs.twin_coverage import Coverage

_KAZ = (
    *("num_archers", "num_knights", "max_zombies", "max_arrows", "spawn_delay", "max_cycles"),
    *("killable_archers", "killable_knights", "line_death"),
)
_MPE = ("max_cycles", "continuous_actions", "dynamic_rescaling", "benchmark_data")
_MPE_GAME = (*_MPE, "curriculum", "terminate_on_success")
_SPREAD = (*_MPE_GAME, "N", "local_ratio")
_TAG = (*_MPE_GAME, "num_good", "num_adversaries", "num_obstacles")
_NO_WINDOW = {"render_mode": (None, "rgb_array")}
_FULL_VIEW = dict.fromkeys(("num_agent_neighbors", "num_landmark_neighbors", "radius"), (None,))
_MPE_FIXED = _NO_WINDOW | _FULL_VIEW | {"knn_mode": ("compact", "masked")}

_TWINS = {
    "butterfly/knights_archers_zombies-v11": Coverage(
        "kaz.twin.KazTwin", _KAZ, _NO_WINDOW | {"obs_method": ("vector", "vector-masked", "image")}
    ),
    "mpe/simple_spread-v4": Coverage("mpe.twin.SpreadTwin", _SPREAD, _MPE_FIXED),
    "mpe/simple_tag-v4": Coverage("mpe.twin.TagTwin", _TAG, _MPE_FIXED),
    "mpe/simple_speaker_listener-v4": Coverage("mpe.twin.SpeakerListenerTwin", _MPE, _NO_WINDOW),
}


class PettingZoo(EnvAdapter):
    """An env of PettingZoo's parallel API or, with `turn_based`, of its AEC API."""

    name = "pettingzoo"
    takes_wrappers = True
    is_plain = True
    lends = True
    has_turns = True
    habits = ("respawn", "autoreset", "reseed", "rewards_from", "observe_waiting", "ignore")
    drawing: ClassVar = {"render_mode": "rgb_array"}

    def recipe(self) -> Recipe:
        return recipe("shapewright_plugins.envs.pettingzoo.simulators.simulator")

    def twin(self, source: EnvSource) -> Recipe | str | None:
        return _TWINS[source.id].recipe_for(source) if source.id in _TWINS else None
