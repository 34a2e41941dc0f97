"""The algorithms, and the learners that `algorithm.learner` may subclass.

Each learner is imported when it is first used, so that `check` loads no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shapewright_plugins.algorithms.bc_impl import BcLearner
    from shapewright_plugins.algorithms.cql_impl import ContinuousCql, DiscreteCql
    from shapewright_plugins.algorithms.crr_impl import CrrLearner
    from shapewright_plugins.algorithms.ddpg_impl import DdpgLearner
    from shapewright_plugins.algorithms.happo_impl import HappoLearner
    from shapewright_plugins.algorithms.means_impl import masked_mean
    from shapewright_plugins.algorithms.ppo_impl import PpoLearner
    from shapewright_plugins.algorithms.q_learning_impl import MixedQLearner, QLearner
    from shapewright_plugins.algorithms.sac_impl import SacLearner

__all__ = [
    "BcLearner",
    "ContinuousCql",
    "CrrLearner",
    "DdpgLearner",
    "DiscreteCql",
    "HappoLearner",
    "MixedQLearner",
    "PpoLearner",
    "QLearner",
    "SacLearner",
    "masked_mean",
]

COMPONENT_MODULES = ["ddpg", "offline", "ppo", "q_learning", "sac"]
_MODULES = ("means", "ppo", "happo", "q_learning", "ddpg", "sac", "bc", "crr", "cql")


def __getattr__(name: str) -> Any:
    for module in _MODULES if name in __all__ else ():
        if found := getattr(import_module(f"{__name__}.{module}_impl"), name, None):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
