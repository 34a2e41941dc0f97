"""The summaries that the terminal shows after training and after an evaluation."""

from collections.abc import Callable, Iterator, Mapping

from shapewright.cli.output import console
from shapewright.diagnostics.wording import counted
from shapewright.plan import Plan
from shapewright.runs.result import Result
from shapewright.tracking.scores import FIXED, LAST, RATES, RETURN_WHEN, SAMPLED, TEAM_RETURN


def show_summary(result: Result) -> None:
    if result.rank == 0:
        console().print("\n  ".join(_training_lines(result)))


def evaluation_lines(plan: Plan, metrics: Mapping[str, float]) -> Iterator[str]:
    """Yields the details that follow an evaluation's returns."""
    yield from _sampling_line(plan, metrics)
    yield from _team_and_opponent_lines(plan, metrics.get, "eval/")
    for name in _env_metrics(plan, metrics, "eval/"):
        yield f"{name}: {metrics[name]:.3g}"
    yield from _cut_episodes_line(metrics)


def _training_lines(result: Result) -> Iterator[str]:
    plan, last = result.plan, result.metrics[-1]
    work = f"{last['frames']:,} frames"
    if plan.dataset:
        steps, episodes = (int(last[f"dataset/{name}"]) for name in ("steps", "episodes"))
        data = f"{counted(steps, 'step')} of {counted(episodes, 'episode')}"
        if held_out := int(last["dataset/held_out_steps"]):
            data += f", less {held_out:,} held out,"
        work = f"{counted(int(last['updates']), 'update')} on {data}"
    yield f"\nTrained for {work} in {last['seconds']:.0f} s."
    count = len(result.metrics[-LAST:])
    window = f"the last {count} iterations" if count > 1 else "the last iteration"
    for group in plan.groups:
        name = f"{group}/return"
        if (score := result.final(name)) is not None:
            yield f"{name}: {score:.2f} over {window}"
        elif not plan.dataset:
            yield f"{name}: no episode ended in {window}"
        if (score := last.get(f"eval/{name}")) is not None:
            yield f"eval/{name}: {score:.2f} over {counted(plan.evaluation.episodes, 'episode')}"
    yield from _sampling_line(plan, last)
    for prefix in ("", "eval/"):
        yield from _team_and_opponent_lines(plan, result.final, prefix)
    yield from (f"{name}: {last[name]:.3f}" for name in last if name.startswith("held_out/"))
    for name in [*_env_metrics(plan, last, ""), *_env_metrics(plan, last, "eval/")]:
        yield f"{name}: {result.final(name):.3g}"
    yield from _cut_episodes_line(last)
    yield f"results: {result.folder}"
    if result.wandb:
        yield f"W&B: {result.wandb}"


def _env_metrics(plan: Plan, metrics: Mapping[str, float], prefix: str) -> list[str]:
    """Returns the names under which `env.metrics` were logged with this prefix."""
    infos = plan.env.metrics if plan.env else {}
    names = (f"{prefix}{group}/{name}" for group in plan.groups for name in infos)
    return [name for name in names if name in metrics]


def _sampling_line(plan: Plan, metrics: Mapping[str, float]) -> Iterator[str]:
    """Says whether evaluation sampled its actions or was greedy, and what the other way earned."""
    if SAMPLED in metrics:
        used, other = ("sampled", "greedy") if metrics[SAMPLED] else ("greedy", "sampled")
        names = {g: f"eval/{g}/{RETURN_WHEN[not metrics[SAMPLED]]}" for g in plan.groups}
        returns = [f"{metrics[name]:.2f} for {g}" for g, name in names.items() if name in metrics]
        comparison = f"; {other} ones earn {', '.join(returns)}" if returns else ""
        yield f"evaluated with {used} actions{comparison}"


def _team_and_opponent_lines(
    plan: Plan, score: Callable[[str], float | None], prefix: str
) -> Iterator[str]:
    """Yields team returns that differ from the agents' mean, fixed players' returns, and wins."""
    for group in plan.groups:
        team, mean = (score(f"{prefix}{group}/{name}") for name in (TEAM_RETURN, "return"))
        if team is not None and mean is not None and f"{team:.2f}" != f"{mean:.2f}":
            yield f"{prefix}{group}/{TEAM_RETURN}: {team:.2f}"
    for group in plan.learning:
        if (value := score(name := f"{prefix}{group}/{FIXED}/return")) is not None:
            yield f"{name}: {value:.2f}"
        wins, draws, losses = (score(f"{prefix}{group}/{name}") for name in RATES)
        if wins is not None:
            yield f"{prefix}{group}/win_rate: {wins:.1%}; {draws:.1%} drawn, {losses:.1%} lost"


def _cut_episodes_line(metrics: Mapping[str, float]) -> Iterator[str]:
    if count := int(metrics.get("eval/cut_episodes", 0)):
        yield f"{counted(count, 'episode')} cut short by `eval.max_steps`"
