"""The options and networks of the algorithms that can mix their agents' values."""

from collections.abc import Mapping
from typing import Literal

from shapewright.component import Algorithm, Count, Group, Network, Target
from shapewright.shapes import Axis, Spec, Specs
from shapewright.shapes.keys import STATE, WHOLE_TEAM
from shapewright_plugins.models.module.options import users_network

_PACKAGE = "shapewright_plugins.algorithms.mixing"


class Mixing(Algorithm):
    """An algorithm that, with a mixer, learns one value for a group from its mean reward."""

    mixer: Literal["none", "vdn", "qmix", "qplex"] | Target = "none"
    """How the agents' values become the team's: not at all, by a known method, or by your own."""
    mixing_width: Count = 32
    """The width of the mixing layer of QMIX or QPLEX, and of their encoding of the state."""

    @property
    def pools_rewards(self) -> bool:
        return self.mixer != "none"

    @property
    def overruled(self) -> Mapping[str, str]:
        return {} if self.mixer in ("qmix", "qplex") else {"mixing_width": "mixer"}

    def refuses(self, action: Spec, *, turn_based: bool) -> str | None:
        if turn_based and self.mixer != "none":
            return "it mixes the values of agents that act together, and these take turns"
        return super().refuses(action, turn_based=turn_based)

    def needs_team_rows(self, *, has_state: bool) -> str | None:
        return None if self.mixer == "none" else "it mixes the values of a whole team's step"

    def mixing_networks(self, group: Group) -> dict[str, Network]:
        """Plans what a `Mixer` is built from: a state encoder, a mixer's module, or both."""
        if isinstance(self.mixer, Target):
            return {"mixer": _mixer_module(self.mixer, group, group.everything())}
        if self.mixer in ("none", "vdn"):
            return {}
        observations = {} if group.critic_model.reach == "agent" else group.observations(group.name)
        encoder = group.critic_network(observations | group.everything(), self.mixing_width)
        if self.mixer == "qmix":
            return {"mixer": encoder}
        qplex = Target(target=f"{_PACKAGE}.qplex.Qplex", args={"width": self.mixing_width})
        encoding = Spec("continuous", "float32", (Axis("feature", self.mixing_width),))
        return {"mixer_state": encoder, "mixer": _mixer_module(qplex, group, {STATE: encoding})}


def _mixer_module(mixer: Target, group: Group, state: Specs) -> Network:
    """Plans a mixer's module. Its inputs are the state, all Q-values, the actions and the mask."""
    agents, count = group.agents, group.action.width if group.action.choices else 1
    wrapper = f"{_PACKAGE}.layers.UserMixer"
    network = users_network(mixer, wrapper, state, agents=agents.size, actions=count)
    keywords = {
        "values": Spec("continuous", "float32", (agents, Axis("action", count))),
        "actions": Spec("categorical", "int64", (agents,), classes=(count,)),
        "alive": Spec("binary", "bool", (agents,)),
    }
    keys = {name: group.key(name) + WHOLE_TEAM for name in keywords}
    return network.replace(
        inputs=network.inputs | {keys[name]: spec for name, spec in keywords.items()},
        encoders=network.encoders | {key: f"the keyword `{name}`" for name, key in keys.items()},
        role="mixer",
    )
