"""The algorithms, and the learners that `algorithm.learner` may subclass.

Each learner is imported when it is first used, so that `check` loads no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shapewright.runtime import masked_mean
    from shapewright_plugins.algorithms.bc.learner import BcLearner
    from shapewright_plugins.algorithms.cql.learner import ContinuousCql, DiscreteCql
    from shapewright_plugins.algorithms.crr.learner import CrrLearner
    from shapewright_plugins.algorithms.ddpg.facmac import FacmacLearner
    from shapewright_plugins.algorithms.ddpg.learner import DdpgLearner
    from shapewright_plugins.algorithms.mat.learner import MatLearner
    from shapewright_plugins.algorithms.ppo.happo import HappoLearner
    from shapewright_plugins.algorithms.ppo.learner import PpoLearner
    from shapewright_plugins.algorithms.q_learning.learner import MixedQLearner, QLearner
    from shapewright_plugins.algorithms.q_learning.pqn import PqnLearner
    from shapewright_plugins.algorithms.sac.learner import SacLearner

_FOLDERS = ("ppo", "mat", "q_learning", "ddpg", "sac", "bc", "crr", "cql")
COMPONENT_MODULES = [f"{folder}.options" for folder in _FOLDERS]
_LEARNER_MODULES = [".ppo.happo", ".q_learning.pqn", ".ddpg.facmac"]
_LEARNER_MODULES += [f".{folder}.learner" for folder in _FOLDERS]
__all__ = [
    "BcLearner",
    "ContinuousCql",
    "CrrLearner",
    "DdpgLearner",
    "DiscreteCql",
    "FacmacLearner",
    "HappoLearner",
    "MatLearner",
    "MixedQLearner",
    "PpoLearner",
    "PqnLearner",
    "QLearner",
    "SacLearner",
    "masked_mean",
]


def __getattr__(name: str) -> Any:
    if name in __all__:
        for module in ("shapewright.runtime", *_LEARNER_MODULES):
            if hasattr(imported := import_module(module, __name__), name):
                return getattr(imported, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
