"""MAT: PPO with one transformer that chooses a team's actions, agent after agent."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from shapewright.component import UNFIT, Count, Group, Learning, Network, Positive, recipe
from shapewright.diagnostics import Diagnostic
from shapewright.shapes import Spec
from shapewright_plugins.algorithms.heads import head_for
from shapewright_plugins.algorithms.ppo.options import ClippedPolicyGradient
from shapewright_plugins.models.encoded.options import arranged


class Mat(ClippedPolicyGradient):
    """The Multi-Agent Transformer. The `model` embeds each agent's observation for it."""

    name = "mat"
    examples = ({}, {"width": 4, "heads": 2, "blocks": 2, "normalize_values": True})

    width: Annotated[int, Field(ge=3, le=8192)] = 64
    """The width of the transformer, and of the model's embedding."""
    heads: Count = 1
    """The number of attention heads. `width` must be a multiple of it."""
    blocks: Annotated[int, Field(ge=1, le=64)] = 1
    """The number of blocks in the encoder, and in the decoder."""
    lr: Positive = 5e-4
    """Adam's learning rate."""
    epochs: Count = 5
    """How many passes are made over each collected batch, in minibatches of `buffer.batch_size`."""
    clip_epsilon: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """The probability ratio is clipped to this distance from 1."""

    def refuses(self, action: Spec, *, turn_based: bool) -> str | None:
        return "it chooses the actions of agents that act together" if turn_based else None

    def needs_team_rows(self, *, has_state: bool) -> str | None:
        return "its transformer reads the whole team's step"

    def review(self, group: Group) -> Iterator[Diagnostic]:
        if self.width % self.heads:
            message = f"a `width` of {self.width} does not divide among {self.heads} heads"
            yield UNFIT(message, ".heads", ".width", help="make it a multiple of `heads`")

    def learning(self, group: Group) -> Learning:
        networks = {"actor": self._transformer(group)}
        return self.planned(group, "mat.learner.MatLearner", networks, share_parameters=True)

    def _transformer(self, group: Group) -> Network:
        """Plans a team network around the model's. Its first input is the agents' actions."""
        embedding = group.policy_network(group.observations(group.name), self.width)
        head, actions = head_for(group.action), group.key("raw_action")
        return embedding.replace(
            inputs={actions: head.raw_action, **embedding.inputs},
            encoders={actions: "earlier agents' actions, for the decoder", **embedding.encoders},
            outputs=head.output.width + 1,
            heads={head.name: head.output.width, "value": 1},
            scope="team",
            weights=embedding.weights + 16 * self.blocks * self.width**2,
            recipe=recipe(
                "shapewright_plugins.algorithms.mat.layers.Transformer",
                embed=embedding.recipe,
                embeds_team=embedding.scope == "team",
                flatten_action=arranged(head.raw_action),
                action_width=head.raw_action.width,
                outputs=head.output.width,
                **self.model_dump(include={"width", "heads", "blocks"}),
            ),
        )
