"""Feed-forward IPPO on JaxMARL's `simple_spread` or Overcooked, as in JaxMARL's own baseline.

That script is not in its package, so this is the same loop: an iteration is one compiled program.
The first argument is a key of `_TASKS`. For each further argument, it trains that many iterations
and prints the last one's return, without shaping.
"""

import sys
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import jaxmarl
import optax


class _Task(NamedTuple):
    """An Overcooked layout or None, and settings that default to the feed-forward baseline's."""

    layout: str | None
    iterations: int
    envs: int = 16
    steps: int = 128
    minibatches: int = 4
    lr: float = 2.5e-4
    activation: Any = nn.tanh


_TASKS = {
    "spread": _Task(None, 489),
    "overcooked": _Task("cramped_room", 305, 64, 256, 16, 5e-4, nn.relu),
    "overcooked_small_batches": _Task("cramped_room", 2441),
    "asymm_advantages_small_batches": _Task("asymm_advantages", 2441),
}
_LAYOUT, _ITERATIONS, _ENVS, _STEPS, _MINIBATCHES, _LR, _ACTIVATION = _TASKS[sys.argv[1]]
_EPOCHS, _SHAPED_FRAMES, _LENGTH = 4, 2_500_000, 400 if _LAYOUT else 25
_ENV = (
    jaxmarl.make("overcooked", layout=jaxmarl.environments.overcooked_layouts[_LAYOUT])
    if _LAYOUT
    else jaxmarl.make("MPE_simple_spread_v3")
)
_ACTIONS = _ENV.action_space(_ENV.agents[0]).n


class _ActorCritic(nn.Module):  # type: ignore[misc]
    @nn.compact  # type: ignore[untyped-decorator]
    def __call__(self, seen: Any) -> tuple[Any, Any]:
        def mlp(outputs: int, gain: float) -> Any:
            x = seen.reshape(len(seen), -1)
            for _ in range(2):
                x = _ACTIVATION(nn.Dense(64, kernel_init=nn.initializers.orthogonal(2**0.5))(x))
            return nn.Dense(outputs, kernel_init=nn.initializers.orthogonal(gain))(x)

        return nn.log_softmax(mlp(_ACTIONS, 0.01)), mlp(1, 1.0)[..., 0]


_NETWORK = _ActorCritic()
_RATE = optax.linear_schedule(_LR, 0, _ITERATIONS * _EPOCHS * _MINIBATCHES)
_OPTIMISER = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(_RATE, eps=1e-5))


def _rows(by_agent: dict[str, Any]) -> Any:
    return jnp.concatenate([by_agent[agent] for agent in _ENV.agents])


def _taken(log_probs: Any, actions: Any) -> Any:
    return jnp.take_along_axis(log_probs, actions[:, None], 1)[:, 0]


def _loss(weights: Any, minibatch: tuple[Any, ...]) -> Any:
    seen, actions, old_log_prob, old_value, advantage = minibatch
    log_probs, value = _NETWORK.apply(weights, seen)
    target, clipped = old_value + advantage, old_value + (value - old_value).clip(-0.2, 0.2)
    error = jnp.maximum((value - target) ** 2, (clipped - target) ** 2)
    ratio = jnp.exp(_taken(log_probs, actions) - old_log_prob)
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    gain = jnp.minimum(ratio * advantage, ratio.clip(0.8, 1.2) * advantage)
    entropy = -(jnp.exp(log_probs) * log_probs).sum(-1)
    return (0.25 * error - gain - 0.01 * entropy).mean()


def _update(learner: tuple[Any, Any], minibatch: tuple[Any, ...]) -> tuple[Any, None]:
    weights, moments = learner
    changes, moments = _OPTIMISER.update(jax.grad(_loss)(weights, minibatch), moments)
    return (optax.apply_updates(weights, changes), moments), None


@jax.jit  # type: ignore[untyped-decorator]
def _iteration(learner: Any, envs: Any, key: Any, shaping: float) -> tuple[Any, ...]:
    def step(envs: tuple[Any, Any], key: Any) -> tuple[Any, Any]:
        seen, (to_act, to_step) = _rows(envs[0]), jax.random.split(key)
        log_probs, value = _NETWORK.apply(learner[0], seen)
        actions = jax.random.categorical(to_act, log_probs)
        sent = dict(zip(_ENV.agents, actions.reshape(-1, _ENVS), strict=True))
        after = jax.vmap(_ENV.step)(jax.random.split(to_step, _ENVS), envs[1], sent)
        row = seen, actions, _taken(log_probs, actions), value
        reward = _rows(after[2])
        shaped = reward + shaping * _rows(after[4]["shaped_reward"]) if _LAYOUT else reward
        return after[:2], (row, reward, shaped, _rows(after[3]))

    def gae(later: tuple[Any, Any], now: tuple[Any, ...]) -> tuple[Any, Any]:
        value, reward, done = now
        advantage = reward + 0.99 * ~done * (later[1] + 0.95 * later[0]) - value
        return (advantage, value), advantage

    def epoch(learner: tuple[Any, Any], key: Any) -> Any:
        order = jax.random.permutation(key, rewards.size).reshape(_MINIBATCHES, -1)
        minibatches = [each.reshape(-1, *each.shape[2:])[order] for each in (*rows, advantages)]
        return jax.lax.scan(_update, learner, minibatches)

    to_collect, to_learn = jax.random.split(key)
    keys = jax.random.split(to_collect, _STEPS)
    envs, (rows, rewards, shaped, done) = jax.lax.scan(step, envs, keys)
    last = _NETWORK.apply(learner[0], _rows(envs[0]))[1]
    _, advantages = jax.lax.scan(gae, (0 * last, last), (rows[3], shaped, done), reverse=True)
    learner, _ = jax.lax.scan(epoch, learner, jax.random.split(to_learn, _EPOCHS))
    return learner, envs, _LENGTH * rewards.mean()


def main() -> None:
    key = jax.random.key(0)
    envs = jax.vmap(_ENV.reset)(jax.random.split(key, _ENVS))
    weights = _NETWORK.init(key, _rows(envs[0]))
    learner = weights, _OPTIMISER.init(weights)
    frames = 0
    for count in sys.argv[2:]:
        for _ in range(int(count)):
            key, own = jax.random.split(key)
            shaping = max(0.0, 1 - frames / _SHAPED_FRAMES)
            learner, envs, episode_return = _iteration(learner, envs, own, shaping)
            frames += _ENVS * _STEPS
        print(f"return {episode_return:.2f}", flush=True)


if __name__ == "__main__":
    main()
