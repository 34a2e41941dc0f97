"""Frames a second of PPO on an env that costs nothing, beside a plain torch loop, on one thread.

Both have 16 envs of 3 agents, 128 steps a batch, 4 epochs of 4 minibatches, an actor and a critic
of 64 x 64 with tanh, fused Adam, and each network's gradient clipped.
"""

import sys
from collections.abc import Iterator

from _free_env import CHOICES, FEATURES, FreeEnv, free_env
from _pairs import interleaved, middle, report, seconds_of

import shapewright
from shapewright.runs.importing import runtime_imported
from shapewright.tracking import Sink

with runtime_imported():
    import torch
    from torch import nn
    from torch.distributions import Categorical

    from shapewright.learning.trainer import Trainer

_ENVS, _STEPS, _AGENTS, _EPOCHS, _MINIBATCHES, _TURNS = 16, 128, 3, 4, 4, 10
_OURS = "model={type:mlp,activation:tanh} buffer.batch_size=512 collector.total_frames=100000000"


def _mlp(outputs: int) -> nn.Module:
    hidden = nn.Linear(FEATURES, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh()
    return nn.Sequential(*hidden, nn.Linear(64, outputs))


def _plain() -> Iterator[None]:
    """PPO as a single file would have it: no masks, no checks, no statistics, no buffer."""
    env, actor, critic = FreeEnv(_ENVS, _AGENTS), _mlp(CHOICES), _mlp(1)
    optimiser = torch.optim.Adam([*actor.parameters(), *critic.parameters()], 3e-4, fused=True)
    seen = torch.zeros(_STEPS + 1, _ENVS, _AGENTS, FEATURES)
    actions = torch.zeros(_STEPS, _ENVS, _AGENTS, dtype=torch.int64)
    log_probs, rewards, goes_on, advantages = torch.zeros(4, _STEPS, _ENVS, _AGENTS)
    seen[-1] = torch.from_numpy(env.reset(None, None)["team.observation"])
    while True:
        with torch.no_grad():
            seen[0] = seen[-1]
            for t in range(_STEPS):
                policy = Categorical(logits=actor(seen[t]), validate_args=False)
                actions[t] = action = policy.sample()
                log_probs[t] = policy.log_prob(action)
                step = env.step({"team": action.numpy()})
                is_over = step["truncated"].any()
                rewards[t], goes_on[t] = torch.from_numpy(step["team.reward"]), not is_over
                step = env.reset(None, None) if is_over else step
                seen[t + 1] = torch.from_numpy(step["team.observation"])
            values = critic(seen)[..., 0]
            errors, later = rewards + 0.99 * goes_on * values[1:] - values[:-1], torch.zeros(())
            for t in reversed(range(_STEPS)):
                advantages[t] = later = errors[t] + 0.99 * 0.95 * goes_on[t] * later
            scaled = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
            batch = [seen[:-1], actions, log_probs, scaled, advantages + values[:-1]]
        for _ in range(_EPOCHS):
            for rows in torch.randperm(_STEPS * _ENVS).chunk(_MINIBATCHES):
                shown, taken, old, advantage, target = (each.flatten(0, 1)[rows] for each in batch)
                policy = Categorical(logits=actor(shown), validate_args=False)
                ratio = (policy.log_prob(taken) - old).exp()
                gain = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
                error = (critic(shown)[..., 0] - target).square()
                optimiser.zero_grad()
                (0.5 * error.mean() - gain.mean() - 0.01 * policy.entropy().mean()).backward()
                for network in (actor, critic):
                    nn.utils.clip_grad_norm_(network.parameters(), 0.5)
                optimiser.step()
        yield


def main() -> bool:
    plan = shapewright.check(free_env(_AGENTS), _OURS.split()).plan
    assert plan is not None
    torch.set_num_threads(1)
    with Trainer(plan, Sink()) as run:
        measures = {"Shapewright": seconds_of(run.train()), "plain torch": seconds_of(_plain())}
        times = interleaved(measures, _TURNS)
    rounds = [{name: _TURNS * _STEPS * _ENVS / t for name, t in each.items()} for each in times]
    print(*(f"  {name}: {middle(rounds, name):,.0f}" for name in measures), sep="\n")
    return report("Shapewright / plain torch", rounds, "Shapewright", "plain torch", least=0.9)


if __name__ == "__main__":
    sys.exit(not main())
