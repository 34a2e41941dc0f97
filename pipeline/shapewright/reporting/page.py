"""Renders the report as one HTML file, with no scripts and no external resources."""

from collections import Counter
from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from shapewright.diagnostics.wording import counted
from shapewright.reporting.figure import colour
from shapewright.reporting.grouping import Config, as_label, group_by, shared_overrides, unverified
from shapewright.reporting.measures import Measure
from shapewright.reporting.settings import plain
from shapewright.reporting.shape_flow import flows_of
from shapewright.reporting.statistics import RESAMPLES
from shapewright.reporting.table import rounded
from shapewright.reporting.tasks import tunings_of
from shapewright.tracking.scores import LAST
from shapewright.tracking.study_record import PairRecord


def as_html(
    title: str,
    measures: Sequence[Measure],
    configs: Sequence[Config],
    figures: Mapping[str, str],
    notes: Sequence[str],
    unread: Sequence[str],
) -> str:
    """Returns the report's HTML. `figures` are base64 PNGs, by name.

    `notes` are remarks on the cross-task summary. `unread` says why match files are not plotted.
    """
    jinja = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.filters.update(colour=colour, counted=counted, plain=plain, rounded=rounded)
    runs = [(config, run) for config in configs for run in config.runs]
    measured = {result.config.number for measure in measures for result in measure.results}
    return jinja.get_template("page.html.jinja").render(
        title=title,
        figures=figures,
        notes=notes,
        unread=unread,
        configs=configs,
        runs=runs,
        statuses=Counter(run.status for _, run in runs),
        troubled=[(config, run) for config, run in runs if run.reason],
        shared=as_label(shared_overrides([run for _, run in runs])),
        unverified=unverified(configs),
        warned=[run for _, run in runs if run.warnings],
        searches=_searches(configs),
        tunings=list(tunings_of(configs)),
        measures=measures,
        tables=map(_score_table, group_by(measures, lambda m: (m.task, m.unit)).values()),
        unmeasured=[config for config in configs if config.number not in measured],
        flows=flows_of(configs),
        last=LAST,
        resamples=f"{RESAMPLES:,}",
    )


def _searches(configs: Sequence[Config]) -> list[PairRecord]:
    """Returns the pairs of the studies that tune any method, in their order."""
    places = {place[:2]: place for c in configs if (place := c.reference.place)}.values()
    tuned = {place.study for place in places if place.pair.trials}
    return [place.pair for place in places if place.study in tuned]


def _score_table(measures: Sequence[Measure]) -> dict[str, object]:
    columns = [{result.config.number: result for result in m.results} for m in measures]
    configs = {number: result.config for column in columns for number, result in column.items()}
    rows = [(configs[n], [column.get(n) for column in columns]) for n in sorted(configs)]
    largest = [max((abs(r.score.iqm) for r in m.results if r.score), default=0) for m in measures]
    return {"measures": measures, "largest": largest, "rows": rows}
