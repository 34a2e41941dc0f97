"""Components that use the seams for networks: a team's scope, and a model for critics."""

import torch
from torch import nn

from shapewright.component import Model, Network, recipe
from shapewright_plugins.models.encoded.options import Mlp


class TeamMeanNetwork(nn.Module):
    """A lazy linear layer on an agent's inputs and on their mean over the living."""

    def __init__(self, outputs):
        super().__init__()
        self.layer = nn.LazyLinear(outputs)

    def forward(self, *inputs, alive):
        own = torch.cat([each.float().reshape(*alive.shape, -1) for each in inputs], -1)
        living = alive[..., None]
        mean = (own * living).sum(-2, keepdim=True) / living.sum(-2, keepdim=True).clamp(min=1)
        return self.layer(torch.cat([own, mean.expand_as(own)], -1))


class TeamMean(Model):
    name = "team_mean"

    def network(self, inputs, outputs):
        return Network(
            inputs=dict(inputs),
            encoders=dict.fromkeys(inputs, "flat"),
            outputs=outputs,
            scope="team",
            recipe=recipe("team_models.TeamMeanNetwork", outputs=outputs),
        )


class TeamCritic(Mlp):
    name = "team_critic"

    @property
    def critic_model(self):
        return TeamMean()
