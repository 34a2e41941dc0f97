"""Builds a Plan's fixed policies, and the seatings of its training and its evaluation."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from shapewright.diagnostics import Fault, listing, offer
from shapewright.diagnostics.run_codes import ENV_DIFFERS
from shapewright.plan import FixedPlan, Plan
from shapewright.runtime.envs.placement import LiveGroup, action_specs, live_groups
from shapewright.runtime.learning.trained import Borrowed, blaming_run
from shapewright.runtime.opponents.frozen import FrozenPolicy
from shapewright.runtime.opponents.lineup import FixedPolicy, Seated, Seating
from shapewright.runtime.opponents.scripted import RandomPlayer, ScriptedPolicy, script_maker
from shapewright.shapes.batches import agent_axes
from shapewright.simulation.values import Array
from shapewright.targets import importing_from


class Sides:
    """The sides of a game: its groups or, if it has only one, that group's agents.

    `free` flags each group's agents that are on a side at all.
    """

    def __init__(self, free: Mapping[str, Array]) -> None:
        self.groups = list(free)
        self._side_of = {
            group: np.where(own, place if len(free) > 1 else own.cumsum() - 1, -1)
            for place, (group, own) in enumerate(free.items())
        }

    def __len__(self) -> int:
        return 1 + max((int(own.max()) for own in self._side_of.values()), default=-1)

    def seats(self, sides: Array) -> dict[str, Array]:
        """Takes a side for each episode. Returns `[episode, agent]` flags for its agents."""
        return {group: own == sides[:, None] for group, own in self._side_of.items()}

    def all_but(self, sides: Array) -> dict[str, Array]:
        """Returns such flags for the agents of all other sides."""
        return {g: (own >= 0) & (own != sides[:, None]) for g, own in self._side_of.items()}


class Opponents:
    """The fixed policies of a Plan. Each is built when a seating needs it."""

    def __init__(self, plan: Plan, borrowed: Borrowed) -> None:
        self._plan, self._borrowed = plan, borrowed
        self._agents = {group: axis.size for group, axis in agent_axes(plan.specs("env")).items()}
        self._frozen: dict[object, FixedPolicy] = {}

    def seating(self, draw: Callable[[Array], Iterable[Seated]] | None = None) -> Seating | None:
        """Returns the seating of `policies` and of whomever `draw` seats, if there is anybody."""
        fixed = self._seated(self._plan.policies)
        if draw:
            return Seating(lambda episodes: [*fixed, *draw(episodes)], self._plan.learning)
        return Seating(lambda episodes: fixed, self._plan.learning) if fixed else None

    def evaluation_seating(self) -> Seating | None:
        plan, evaluation = self._plan, self._plan.evaluation
        fixed = self._seated(plan.fixed_policies)
        learners = [group for group in plan.learning if group not in evaluation.replaced]
        if not (plan.self_play and evaluation.rotates):
            return Seating(lambda episodes: fixed, learners) if fixed else None
        sides = self.sides(plan.self_play.groups)

        def draw(episodes: Array) -> Iterable[Seated]:
            learners_own = sides.seats(episodes % len(sides))
            return [
                (each, seats & ~learners_own.get(each.group, np.False_)) for each, seats in fixed
            ]

        return Seating(draw, learners)

    def sides(self, groups: Iterable[str]) -> Sides:
        """Returns the sides that those groups make, without the agents that `policies` play."""
        free = {group: np.ones(self._agents[group], bool) for group in groups}
        for each in self._plan.policies:
            if each.group in free:
                free[each.group] &= ~self._seats(each)
        return Sides({group: own for group, own in free.items() if own.any()})

    def names(self, sides: Sides) -> list[str]:
        """Returns each side's name: that of its group, or of its agent."""
        if len(sides.groups) > 1:
            return sides.groups
        ((group, seats),) = sides.seats(np.arange(len(sides))).items()
        return [self._live[group].agents[agent] for agent in seats.argmax(1)]

    def policy(self, planned: FixedPlan) -> FixedPolicy:
        """Seats that are given the same frozen policy share it, so a team model sees them all."""
        if planned.run is None:
            return self._build(planned)
        same = planned.loan, planned.run_group, planned.group, planned.sample
        if same not in self._frozen:
            self._frozen[same] = self._build(planned)
        return self._frozen[same]

    def _seated(self, policies: Sequence[FixedPlan]) -> list[Seated]:
        """An agent's entry goes before a group's, and else a later one before an earlier one."""
        free = {group: np.ones(count, bool) for group, count in self._agents.items()}
        seated = []
        by_rank = sorted(policies, key=lambda each: each.agent is not None)
        for each in reversed(by_rank):
            if (seats := self._seats(each) & free[each.group]).any():
                free[each.group] &= ~seats
                seated.append((self.policy(each), seats))
        return seated

    def _seats(self, planned: FixedPlan) -> Array:
        if planned.agent is None:
            return np.ones(self._agents[planned.group], bool)
        names = self._live[planned.group].agents
        if planned.agent not in names:
            message = f"the env has no agent `{planned.agent}` in `{planned.group}`"
            fix = offer(planned.agent, names)
            raise Fault(
                ENV_DIFFERS(message, planned.key, notes=[f"it has {listing(names[:8])}"], help=fix)
            )
        return np.array([name == planned.agent for name in names])

    def _build(self, planned: FixedPlan) -> FixedPolicy:
        group = planned.group
        if planned.script:
            with importing_from(self._plan.folders):
                return ScriptedPolicy(
                    group, planned.script, script_maker(planned.script), *self._live[group]
                )
        if planned.run is None:
            return RandomPlayer(group, action_specs(self._plan)[group])
        with blaming_run(planned.run, f"{planned.key}.run"):
            trained = self._borrowed[planned.loan]
            return FrozenPolicy(group, trained, planned.run_group or group, sample=planned.sample)

    @cached_property
    def _live(self) -> Mapping[str, LiveGroup]:
        return live_groups(self._plan)
