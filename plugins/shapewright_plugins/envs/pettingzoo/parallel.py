"""PettingZoo's parallel API as a Simulator, and what its AEC API shares with it."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

from numpy.typing import NDArray

from shapewright.component import EnvSource
from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.envs.making import require_seeding
from shapewright.envs.values import MAPPINGS
from shapewright.shapes import Specs
from shapewright.simulation import TimeStep, require_api
from shapewright_plugins.envs.base import PlainSimulator, is_set, with_spaces
from shapewright_plugins.envs.spaces import AgentSpaces

_ALL = "__all__"
"""The key under which RLlib's envs say that the episode is over for everyone."""
ByAgent = Mapping[str, Any]


class ZooSimulator(PlainSimulator):
    """A PettingZoo env of either API."""

    def __init__(self, source: EnvSource, env: Any, *, is_stock: bool, is_lent: bool) -> None:
        require_seeding(env)
        super().__init__(source, env, is_stock=is_stock, is_lent=is_lent)
        try:
            self._spaces: dict[str, AgentSpaces] = with_spaces(env, self._read_spaces)
        except (AttributeError, KeyError, TypeError) as error:
            message = f"the env does not give each agent's spaces: {type(error).__name__}: {error}"
            fix = "define the methods `observation_space(agent)` and `action_space(agent)`"
            raise Fault(CANNOT_BUILD(message, "env.target", help=fix)) from error
        method = self._mask_method
        self._mask_takes_agent = bool(method and inspect.signature(method).parameters)

    @property
    def agents(self) -> Sequence[str]:
        return list(self._spaces)

    def spaces(self, agent: str) -> Specs:
        return self._spaces[agent].specs()

    def state(self) -> Any:
        """Returns what `state()` gives. An attribute of that name is the env's own business."""
        method = getattr(self.env, "state", None)
        try:
            return method() if callable(method) else None
        except NotImplementedError:
            return None
        except TypeError:
            if callable(getattr(getattr(self.env, "unwrapped", None), "state", method)):
                raise
            return None

    def _recount_armies(self) -> None:
        """Works around MAgent2 0.3.4, whose `reset` counts the armies before it has placed them.

        Its first step would otherwise give every army the first army's actions.
        """
        env = getattr(self.env, "unwrapped", self.env)
        if any(base.__name__ == "magent_parallel_env" for base in type(env).__mro__):
            env.team_sizes = [env.env.get_num(handle) for handle in env.handles]

    def _read_spaces(self) -> dict[str, AgentSpaces]:
        env, found = self.env, {}
        for agent in env.possible_agents:
            observation, action = env.observation_space(agent), env.action_space(agent)
            if observation is None or action is None:
                raise TypeError(f"a space of `{agent}` is None")
            found[agent] = self._agent_spaces(agent, observation, action)
        return found

    def _seen_by(self, agent: str, observation: Any, info: Any, *, may_act: bool) -> dict[str, Any]:
        seen = self._spaces[agent].seen(observation, info)
        if not (self._mask_method and may_act):
            return seen
        masks = self._mask_method(agent) if self._mask_takes_agent else self._mask_method()
        if isinstance(masks, MAPPINGS):
            masks = masks.get(agent)
        elif not (self._mask_takes_agent or self.lists_only_living):
            masks = masks[self.agents.index(agent)]
        return seen if masks is None else self._with_mask(seen, masks)

    def _for_each(
        self, agents: Collection[str], ends: ByAgent, cuts: ByAgent
    ) -> tuple[ByAgent, ByAgent]:
        """Returns `terminations` and `truncations`, with `__all__` spelt out for these agents."""
        if _ALL not in ends and _ALL not in cuts:
            return ends, cuts
        self.noticed |= {_ALL}
        all_end, all_cut = is_set(ends.get(_ALL)), is_set(cuts.get(_ALL))
        truncated = {agent: all_cut or is_set(cuts.get(agent)) for agent in agents}
        terminated = {
            agent: is_set(ends.get(agent)) or (all_end and not truncated[agent]) for agent in agents
        }
        return {**ends, **terminated}, {**cuts, **truncated}


class ParallelSimulator(ZooSimulator):
    """A PettingZoo env in which all agents act at once."""

    _state: Any = None
    _has_reset = False
    """Whether the env has begun the next episode by itself, whose state is then not this one's."""
    _is_terminal = False
    """Whether all agents have terminated, so that nothing is bootstrapped from the state."""

    def reset(self, seed: int | None) -> TimeStep:
        result = self.unpacked(self.env.reset(seed=seed), "reset", 2, by_agent=True)
        require_api(self.env, "PettingZoo's API", "agents", fix="set `self.agents` in `reset`")
        self._has_reset = self._is_terminal = False
        return self.shown(*result)

    def step(self, actions: Mapping[str, NDArray[Any]]) -> TimeStep:
        resets, result = self._resets.count, self.env.step(self.sent(actions))
        observations, rewards, ends, cuts, infos = self.unpacked(result, "step", 5, by_agent=True)
        is_over = is_set(ends.get(_ALL, False)) or is_set(cuts.get(_ALL, False))
        if _ALL in ends:  # RLlib's envs name only the agents that they pay
            rewards = {**dict.fromkeys(actions, 0.0), **rewards}
        ends, cuts = self._for_each(actions, ends, cuts)
        done = [a for a in actions if is_set(ends.get(a, False)) or is_set(cuts.get(a, False))]
        if done:
            self._has_reset = len(done) == len(actions) and self._has_reset_itself(resets)
            observations = {} if self._has_reset else dict(observations)
            for agent in done:
                given, info = observations.get(agent), infos.get(agent)
                observations[agent] = self._last_observation(given, info, has_reset=False)
        playing = [] if is_over or self._has_reset else self.env.agents
        self._is_terminal = not playing and all(is_set(ends.get(agent, False)) for agent in actions)
        seen = self._seen(observations, {} if self._has_reset else infos, done)
        for agent in done if self._mask_method and not self._has_reset else ():
            if agent in seen and not is_set(ends.get(agent)):
                with suppress(Exception):  # the env owes no mask to an agent that has left
                    seen[agent] = self._seen_by(agent, observations[agent], None, may_act=True)
        return TimeStep(seen, playing, rewards, ends, cuts, infos=infos)

    def state(self) -> Any:
        if self.has_own_generator:
            return super().state()
        if not self._has_reset:
            # MAgent2 raises once an army is gone. The state before then stands in.
            with suppress(*[Exception] * self._is_terminal):
                self._state = deepcopy(super().state())
        return self._state

    def shown(self, observations: Any, infos: Any) -> TimeStep:
        self._recount_armies()
        return TimeStep(self._seen(observations or {}, infos or {}, ()), self.env.agents)

    def sent(self, actions: Mapping[str, NDArray[Any]]) -> Any:
        return {agent: self._spaces[agent].sent(action) for agent, action in actions.items()}

    def _seen(self, observations: ByAgent, infos: ByAgent, done: Collection[str]) -> dict[str, Any]:
        return {
            agent: self._seen_by(
                agent,
                observations[agent],
                infos.get(agent),
                may_act=bool(self._mask_method) and agent not in done and agent in self.env.agents,
            )
            for agent in self._spaces
            if observations.get(agent) is not None
        }
