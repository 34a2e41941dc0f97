"""Tells a hyperparameter search whether to maximise or to minimise the score."""

from collections.abc import Sequence
from contextlib import suppress

from shapewright.checker.metrics import natural_goal
from shapewright.config import Config, Loader
from shapewright.config.merging import MISSING
from shapewright.config.overrides import origin_of, parse
from shapewright.config.sweeps import SweepSettings
from shapewright.diagnostics import Code, Fault, listing

NO_DIRECTION = Code(
    "S117",
    "a search does not know whether to raise or to lower the score",
    "Unless `hydra.sweeper.direction` or `eval.goal` is set, Optuna maximises the default score, a "
    "`return`, a `win_rate` and an `accuracy`, and minimises a `loss_*` and an `action_error`. Of "
    "any other `eval.score`, only you know which way is better.",
)
SEARCHED_SEED = Code(
    "S119",
    "a search would treat the seed as a hyperparameter",
    "Optuna, Ax and Nevergrad choose one value of each swept key for a trial. With `seed=0,1,2` "
    "the best trial is partly the luckiest. A study's `tune` averages each trial over its seeds.",
)

_DIRECTION, _SCORE = "hydra.sweeper.direction", "eval.score"
_DIRECTIONS = {"max": "maximize", "min": "minimize"}


def search_overrides(loader: Loader, settings: SweepSettings) -> list[str]:
    """Returns `["hydra.sweeper.direction=maximize"]` or `minimize` if Optuna needs it, else `[]`.

    Raises a Fault if Ax or Nevergrad is set to optimise the score in the wrong direction, or if
    the search is over the seed.
    """
    if not settings.is_search:
        return []
    configs = []
    for point in settings.points(loader):
        with suppress(Fault):  # checking the point reports the error
            configs.append(loader.compose(point))
    _refuse_searching_seeds(settings, configs)
    if settings.sweeper_goal:
        key, goal = settings.sweeper_goal
        if config := next((c for c in configs if direction_of(c) != _DIRECTIONS[goal]), None):
            message = f"`{key}` would {_DIRECTIONS[goal]} the score, which may be the wrong way"
            fix = f"turn `{key}` around, or set `eval.goal={goal}` if that is meant"
            raise Fault(config.locate(NO_DIRECTION(message, _SCORE, help=fix)))
        return []
    return (
        [f"{_DIRECTION}={_shared_direction(configs)}"]
        if configs and settings.needs_direction
        else []
    )


def _refuse_searching_seeds(settings: SweepSettings, configs: Sequence[Config]) -> None:
    seeds = {
        key for config in configs for name in ("seed", "eval.seed") for key in config.sources(name)
    }
    for text in settings.overrides:
        if parse(text).is_sweep_override() and (key := parse(text).key_or_group) in seeds:
            message = (
                f"a search over `{key}` would pick the luckiest seed, and not the best settings"
            )
            fix = "fix the seed, or use `shapewright study`, which scores a trial on several seeds"
            raise Fault(SEARCHED_SEED(message, help=fix, origin=origin_of(text)))


def _shared_direction(configs: Sequence[Config]) -> str:
    directions = {direction_of(config) for config in configs}
    if len(directions) == 1 and (direction := directions.pop()):
        return direction
    fix = f"add `{_DIRECTION}=maximize` or `{_DIRECTION}=minimize`, or set `eval.goal`"
    raise unknown_direction(configs, fix)


def unknown_direction(configs: Sequence[Config], fix: str) -> Fault:
    scores = dict.fromkeys(config.printable_value(_SCORE) for config in configs)
    names = listing(name if isinstance(name, str) else "return" for name in scores)
    message = f"the search needs a direction, which does not follow from {names}"
    return Fault(configs[0].locate(NO_DIRECTION(message, _SCORE, help=fix)))


def direction_of(config: Config) -> str | None:
    """Returns `maximize` or `minimize` for a config's score, or None if that is not known."""
    score, goal = config.value(_SCORE), config.value("eval.goal")
    if goal in (MISSING, None):
        goal = natural_goal(None if score in (MISSING, None) else str(score))
    return _DIRECTIONS.get(str(goal))
