"""Builds a Plan's fixed policies, and the seatings of its training and its evaluation."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from shapewright.acting.opponents.frozen import FrozenPolicy
from shapewright.acting.opponents.lineup import FixedPolicy, Seated, Seating
from shapewright.acting.opponents.scripted import RandomPlayer, ScriptedPolicy, script_maker
from shapewright.acting.opponents.sides import Sides, sides_of
from shapewright.diagnostics import Fault, listing, offer
from shapewright.diagnostics.run_codes import ENV_DIFFERS
from shapewright.envs.placement import LiveGroup, action_specs, live_groups
from shapewright.envs.values import Array
from shapewright.learning.trained import Borrowed, blaming_run
from shapewright.plan import FixedPlan, Plan
from shapewright.shapes.batches import agent_axes
from shapewright.targets import importing_from
from shapewright.usercode.copies import is_copy


class Opponents:
    """The fixed policies and the sides of a Plan. A policy is built when a seating needs it.

    `rivals` are the groups that play each other in a match. By default they are self-play's.
    """

    def __init__(self, plan: Plan, borrowed: Borrowed, rivals: Sequence[str] = ()) -> None:
        self._plan, self._borrowed = plan, borrowed
        self._rivals = rivals or (plan.self_play.groups if plan.self_play else ())
        self._agents = {group: axis.size for group, axis in agent_axes(plan.specs("env")).items()}
        self._frozen: dict[object, FixedPolicy] = {}

    @cached_property
    def sides(self) -> Sides:
        """The sides by which episodes are scored."""
        return sides_of(self._plan, lambda group: self._live[group].agents, self._rivals)

    @cached_property
    def open_sides(self) -> Sides:
        """The sides that self-play or a match fills: without the agents that `policies` play."""
        free = {group: np.ones(self._agents[group], bool) for group in self._rivals}
        for each in self._plan.policies:
            if each.group in free:
                free[each.group] &= ~self._seats(each)
        return self.sides.among(free)

    def seating(self, draw: Callable[[Array], Iterable[Seated]] | None = None) -> Seating:
        """Returns the seating of `policies`, and of the players that `draw` adds to an episode."""
        fixed, learners = self._seated(self._plan.policies), self._plan.learning
        if draw:
            return Seating(lambda episodes: [*fixed, *draw(episodes)], learners, self.sides)
        return Seating((lambda episodes: fixed) if fixed else None, learners, self.sides)

    def evaluation_seating(self) -> Seating:
        plan, evaluation = self._plan, self._plan.evaluation
        fixed = self._seated(plan.fixed_policies)
        learners = [group for group in plan.learning if group not in evaluation.replaced]
        if not (plan.self_play and evaluation.rotates):
            return Seating((lambda episodes: fixed) if fixed else None, learners, self.sides)

        def draw(episodes: Array) -> Iterable[Seated]:
            learners_own = self.open_sides.seats(episodes % len(self.open_sides))
            return [
                (each, seats & ~learners_own.get(each.group, np.False_)) for each, seats in fixed
            ]

        return Seating(draw, learners, self.sides)

    def entrant(self, planned: FixedPlan) -> FixedPolicy:
        """Returns a match's player. A script is no part of the host run, so it is today's file."""
        if planned.script is None:
            return self.policy(planned)
        return self._script(planned, [each for each in self._plan.folders if not is_copy(each)])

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
            return self._script(planned, self._plan.folders)
        if planned.run is None:
            return RandomPlayer(group, action_specs(self._plan)[group])
        with blaming_run(planned.run, f"{planned.key}.run"):
            trained = self._borrowed[planned.loan]
            return FrozenPolicy(group, trained, planned.run_group or group, sample=planned.sample)

    def _script(self, planned: FixedPlan, folders: Sequence[str]) -> FixedPolicy:
        call, live = planned.script, self._live[planned.group]
        assert call is not None
        with importing_from(folders):
            return ScriptedPolicy(planned.group, call, script_maker(call), *live)

    @cached_property
    def _live(self) -> Mapping[str, LiveGroup]:
        return live_groups(self._plan)
