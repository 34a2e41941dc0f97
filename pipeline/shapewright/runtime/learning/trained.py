"""Another run's learners, as a frozen policy or `init` takes them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from shapewright.diagnostics import Fault
from shapewright.plan import Plan
from shapewright.runtime.learning.learners import Learners, load_learners


class Trained(NamedTuple):
    """A run's Plan, and what a checkpoint or a snapshot holds of its learners."""

    plan: Plan
    state: Mapping[str, Any]

    def learners(self, group: str) -> Learners:
        """Builds and loads one group's learner, and none of the others."""
        learning = {group: self.plan.learning[group]}
        return load_learners(self.plan.model_copy(update={"learning": learning}), self.state)


Borrowed = Mapping[str, Trained]
"""The runs that a config names, each by the `loan` of the Plan that names it."""


@contextmanager
def blaming_run(run: str, key: str) -> Iterator[None]:
    """Points the block's Faults at the key that names a run, since their own are that run's."""
    try:
        yield
    except Fault as fault:
        note = f"that is in the policy of `{run}`"
        moved = (replace(d, keys=(key,), notes=(*d.notes, note)) for d in fault.diagnostics)
        raise Fault(*moved) from fault.__cause__
