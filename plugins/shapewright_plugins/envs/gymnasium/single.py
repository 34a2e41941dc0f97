"""A single-agent Gymnasium env as a Simulator."""

from typing import Any

from shapewright.component import EnvSource
from shapewright.simulation import TimeStep
from shapewright_plugins.envs.base import ByAgent, PlainSimulator, is_done, is_set

_AGENT = "agent"


class SingleAgentSimulator(PlainSimulator):
    """A Gymnasium env whose only agent is named `agent`."""

    def __init__(self, source: EnvSource, env: Any, *, is_stock: bool, is_external: bool) -> None:
        super().__init__(source, env, is_stock=is_stock, is_external=is_external)
        self._set_spaces({_AGENT: (env.observation_space, env.action_space)})

    def step(self, actions: ByAgent) -> TimeStep:
        resets = self._resets.count
        obs, reward, *flags, info = self.unpacked(
            self.env.step(self.to_env_action(actions)), "step", 5
        )
        terminated, truncated = self._apply_time_limit(*({_AGENT: flag} for flag in flags))
        step = TimeStep({}, [], {_AGENT: reward}, terminated, truncated, infos={_AGENT: info})
        if is_done(_AGENT, terminated, truncated):
            has_reset = self._has_reset_itself(resets)
            obs = self._final_obs(obs, info, has_reset=has_reset)
            if obs is None:
                return step
            if has_reset:  # a mask would belong to the next episode
                return step._replace(obs=self._read(obs, None, may_act=False))
        may_act = not is_set(terminated[_AGENT])
        return step._replace(obs=self._read(obs, info, may_act=may_act), playing=[_AGENT])

    def to_time_step(self, observations: Any, infos: Any) -> TimeStep:
        return TimeStep(self._read(observations, infos, may_act=True), [_AGENT])

    def to_env_action(self, actions: ByAgent) -> Any:
        return self._spaces[_AGENT].to_env(actions[_AGENT])

    def _read(self, obs: Any, info: Any, *, may_act: bool) -> dict[str, Any]:
        obs = self._spaces[_AGENT].read(obs, info)
        if self._mask_method and may_act:
            obs = self._with_mask(obs, self._mask_method())
        return {_AGENT: obs}
