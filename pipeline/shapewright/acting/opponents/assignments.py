"""Builds a Plan's fixed policies, and assigns them to agents for training and for evaluation."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from shapewright.acting.opponents.frozen import FrozenPolicy
from shapewright.acting.opponents.players import Assigned, Assignment, FixedPolicy
from shapewright.acting.opponents.scripted import RandomPlayer, ScriptedPolicy, script_maker
from shapewright.acting.opponents.sides import Sides, sides_of
from shapewright.acting.policy import RunPolicy
from shapewright.backend.randomness import rank_seed
from shapewright.diagnostics import Fault, listing, suggest
from shapewright.diagnostics.fault import blaming
from shapewright.diagnostics.run_codes import ENV_DIFFERS
from shapewright.envs.placement import LiveGroup, action_specs, live_groups
from shapewright.envs.values import Array
from shapewright.plan import FixedPlan, Plan
from shapewright.shapes.batches import agent_axes
from shapewright.targets import importing_from
from shapewright.usercode.copies import is_copy


class PolicyLoader(Protocol):
    """A stored run from which a frozen policy can be loaded."""

    def policy(self, group: str) -> RunPolicy: ...


class Opponents:
    """Builds a Plan's fixed policies when needed, and the `Assignment`s that give them agents.

    `rivals` are the groups that play each other in a match. By default they are self-play's.
    """

    def __init__(
        self, plan: Plan, source_runs: Mapping[str, PolicyLoader], rivals: Sequence[str] = ()
    ) -> None:
        self._plan, self._source_runs = plan, source_runs
        self._rivals = rivals or (plan.self_play.groups if plan.self_play else ())
        self._sizes = {group: axis.size for group, axis in agent_axes(plan.specs("env")).items()}
        self._frozen: dict[object, FixedPolicy] = {}

    @cached_property
    def sides(self) -> Sides:
        """Which agents win or lose together: `env.sides`, or else by group or by agents' names."""
        return sides_of(self._plan, lambda group: self._live[group].agents, self._rivals)

    @cached_property
    def open_sides(self) -> Sides:
        """The sides in self-play or a match, without agents that have a fixed policy set."""
        free = {group: np.ones(self._sizes[group], bool) for group in self._rivals}
        for planned in self._plan.policies:
            if planned.group in free:
                free[planned.group] &= ~self._agent_mask(planned)
        return self.sides.among(free)

    def assignment(
        self, more: Callable[[Array], Iterable[Assigned]] | None = None, seed: int = 0
    ) -> Assignment:
        """Returns which agents fixed policies play: `policies`, plus `more(episode_numbers)`.

        `seed` decides which run of a pool plays each episode.
        """
        seats, rng = self._seats(self._plan.policies), np.random.default_rng(rank_seed(seed))

        def assign(episodes: Array) -> Iterable[Assigned]:
            for pool, agents in seats:
                yield from _from_pool(
                    pool, agents, lambda size: rng.integers(size, size=len(episodes))
                )
            yield from more(episodes) if more else ()

        return Assignment(assign if seats or more else None, self._plan.learning, self.sides)

    def evaluation_assignment(self) -> Assignment:
        """Returns who plays which agents in evaluation. In self-play, the learner rotates sides.

        Every evaluation meets the runs of a pool in the same order, and each equally often.
        """
        plan, evaluation = self._plan, self._plan.evaluation
        seats = self._seats(plan.fixed_policies)
        learners = [group for group in plan.learning if group not in evaluation.replaced]

        def assign(episodes: Array) -> Iterable[Assigned]:
            learning = {}
            if plan.self_play and evaluation.rotates:
                learning = self.open_sides.agents_on(episodes % len(self.open_sides))
            for index, (pool, agents) in enumerate(seats):
                choose = partial(_shuffled_rounds, episodes, [rank_seed(plan.seed), index])
                yield from _from_pool(
                    pool, agents & ~learning.get(pool[0].group, np.False_), choose
                )

        return Assignment(assign if seats else None, learners, self.sides)

    def entrant(self, planned: FixedPlan) -> FixedPolicy:
        """Builds a policy for a match. Scripts load from the user's code, not a run's copy."""
        if planned.script is None:
            return self._policy(planned)
        return self._script(planned, [path for path in self._plan.folders if not is_copy(path)])

    def _policy(self, planned: FixedPlan) -> FixedPolicy:
        group = planned.group
        if planned.script:
            return self._script(planned, self._plan.folders)
        if planned.run is None:
            return RandomPlayer(group, action_specs(self._plan)[group])
        # Agents with the same frozen policy share one object, so that a team model sees them all.
        identity = planned.source_key, planned.run_group, group, planned.sample
        if identity not in self._frozen:
            with blaming_run(planned.run, planned.run_key):
                policy = self._source_runs[planned.source_key].policy(planned.run_group or group)
            self._frozen[identity] = FrozenPolicy(group, policy, sample=planned.sample)
        return self._frozen[identity]

    def _seats(self, policies: Sequence[FixedPlan]) -> list[tuple[list[FixedPolicy], Array]]:
        """Builds (pool, agent mask) pairs. An agent's own policy overrides its group's."""
        free = {group: np.ones(count, bool) for group, count in self._sizes.items()}
        assigned = []
        for planned in sorted(policies, key=lambda policy: policy.agent is not None)[::-1]:
            if (agents := self._agent_mask(planned) & free[planned.group]).any():
                free[planned.group] &= ~agents
                assigned.append((list(map(self._policy, planned.members)), agents))
        return assigned

    def _agent_mask(self, planned: FixedPlan) -> Array:
        if planned.agent is None:
            return np.ones(self._sizes[planned.group], bool)
        names = self._live[planned.group].agents
        if planned.agent not in names:
            message = f"the env has no agent `{planned.agent}` in `{planned.group}`"
            notes, fix = [f"it has {listing(names[:8])}"], suggest(planned.agent, names)
            raise Fault(ENV_DIFFERS(message, planned.key, notes=notes, help=fix))
        return np.array([name == planned.agent for name in names])

    def _script(self, planned: FixedPlan, folders: Sequence[str]) -> FixedPolicy:
        call, live = planned.script, self._live[planned.group]
        assert call is not None
        with importing_from(folders):
            return ScriptedPolicy(planned.group, call, script_maker(call), *live)

    @cached_property
    def _live(self) -> Mapping[str, LiveGroup]:
        return live_groups(self._plan)


def _from_pool(
    pool: Sequence[FixedPolicy], agents: Array, choose: Callable[[int], Array]
) -> list[Assigned]:
    """Gives the agents to one policy in each episode. `choose(size)` returns their indices."""
    if len(pool) == 1:
        return [(pool[0], agents)]
    indices = choose(len(pool))[:, None]
    return [(policy, agents & (indices == index)) for index, policy in enumerate(pool)]


def _shuffled_rounds(episodes: Array, seed: Sequence[int], size: int) -> Array:
    """Returns an index below `size` for each episode. Each `size` episodes use all indices."""
    rounds = (divmod(int(episode), size) for episode in episodes)
    return np.array([np.random.default_rng([*seed, n]).permutation(size)[i] for n, i in rounds])


def blaming_run(run: str, key: str) -> AbstractContextManager[None]:
    """Returns a context whose errors point at the config key that names a source run."""
    return blaming(key, f"that is in the policy of `{run}`")
