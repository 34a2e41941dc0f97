"""Another run's learners, as a frozen policy or `init` takes them."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from shapewright.diagnostics.fault import blaming
from shapewright.learning.learners import Learners, load_learners
from shapewright.plan import Plan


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


def blaming_run(run: str, key: str) -> AbstractContextManager[None]:
    """Points the block's Faults at the key that names a run."""
    return blaming(key, f"that is in the policy of `{run}`")
