"""The learners of another run, from which `init` and frozen policies load their weights."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from shapewright.acting.policy import RunPolicy
from shapewright.learning.learners import Learners, load_learners
from shapewright.plan import Plan


class Trained(NamedTuple):
    """A run's Plan, and its learners' state from a checkpoint or a snapshot."""

    plan: Plan
    state: Mapping[str, Any]

    def learners(self, group: str) -> Learners:
        """Builds and loads the learner of one group only."""
        learning = {group: self.plan.learning[group]}
        return load_learners(self.plan.model_copy(update={"learning": learning}), self.state)

    def policy(self, group: str) -> RunPolicy:
        return self.learners(group).policy


SourceRuns = Mapping[str, Trained]
"""The source runs that a config names, by the ids that its Plan gives them."""
