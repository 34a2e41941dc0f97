"""Tells a hyperparameter search whether to maximise or to minimise the score."""

from collections.abc import Sequence
from contextlib import suppress

from shapewright.checker.metrics import natural_goal
from shapewright.config import Config, Loader
from shapewright.config.merging import MISSING
from shapewright.config.sweeps import SweepSettings
from shapewright.diagnostics import Code, Fault, listing

NO_DIRECTION = Code(
    "S117",
    "a search does not know whether to raise or to lower the score",
    "Unless `hydra.sweeper.direction` or `eval.goal` is set, Optuna maximises the default score, a "
    "`return`, a `win_rate` and an `accuracy`, and minimises a `loss_*` and an `action_error`. Of "
    "any other `eval.score`, only you know which way is better.",
)

_DIRECTION, _SCORE = "hydra.sweeper.direction", "eval.score"
_DIRECTIONS = {"max": "maximize", "min": "minimize"}


def search_overrides(loader: Loader, settings: SweepSettings) -> list[str]:
    """Returns `["hydra.sweeper.direction=maximize"]` or `minimize` if Optuna needs it, else `[]`.

    Raises a Fault if Ax or Nevergrad is set to optimise the score in the wrong direction.
    """
    if not (settings.needs_direction or settings.sweeper_goal):
        return []
    configs = []
    for point in settings.points(loader):
        with suppress(Fault):  # checking the point reports the error
            configs.append(loader.compose(point))
    if settings.sweeper_goal:
        key, goal = settings.sweeper_goal
        if config := next((c for c in configs if _direction(c) != _DIRECTIONS[goal]), None):
            message = f"`{key}` would {_DIRECTIONS[goal]} the score, which may be the wrong way"
            fix = f"turn `{key}` around, or set `eval.goal={goal}` if that is meant"
            raise Fault(config.locate(NO_DIRECTION(message, _SCORE, help=fix)))
        return []
    return [f"{_DIRECTION}={_shared_direction(configs)}"] if configs else []


def _shared_direction(configs: Sequence[Config]) -> str:
    directions = {_direction(config) for config in configs}
    if len(directions) == 1 and (direction := directions.pop()):
        return direction
    scores = dict.fromkeys(config.printable_value(_SCORE) for config in configs)
    names = listing(name if isinstance(name, str) else "return" for name in scores)
    message = f"the search needs `{_DIRECTION}`, which does not follow from {names}"
    fix = f"add `{_DIRECTION}=maximize` or `{_DIRECTION}=minimize`, or set `eval.goal`"
    raise Fault(configs[0].locate(NO_DIRECTION(message, _SCORE, help=fix)))


def _direction(config: Config) -> str | None:
    score, goal = config.value(_SCORE), config.value("eval.goal")
    if goal in (MISSING, None):
        goal = natural_goal(None if score in (MISSING, None) else str(score))
    return _DIRECTIONS.get(str(goal))
