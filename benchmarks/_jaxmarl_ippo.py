"""Feed-forward IPPO on JaxMARL's `simple_spread` or Overcooked, as in JaxMARL's own baseline.

That script is not in its package, so this is the same loop: an iteration is one compiled program.
The first argument is the task. For each further argument, it trains that many iterations and
prints their mean return.
"""

import sys
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import jaxmarl
import optax

_ENVS, _STEPS, _EPOCHS, _MINIBATCHES, _ITERATIONS = 16, 128, 4, 4, 489
_ID, _LENGTH = {"spread": ("MPE_simple_spread_v3", 25), "overcooked": ("overcooked", 400)}[
    sys.argv[1]
]
_ENV = jaxmarl.make(_ID)
_ACTIONS = _ENV.action_space(_ENV.agents[0]).n


class _ActorCritic(nn.Module):  # type: ignore[misc]
    @nn.compact  # type: ignore[untyped-decorator]
    def __call__(self, seen: Any) -> tuple[Any, Any]:
        def mlp(outputs: int, gain: float) -> Any:
            x = seen.reshape(len(seen), -1)
            for _ in range(2):
                x = nn.tanh(nn.Dense(64, kernel_init=nn.initializers.orthogonal(2**0.5))(x))
            return nn.Dense(outputs, kernel_init=nn.initializers.orthogonal(gain))(x)

        return nn.log_softmax(mlp(_ACTIONS, 0.01)), mlp(1, 1.0)[..., 0]


_NETWORK = _ActorCritic()
_RATE = optax.linear_schedule(2.5e-4, 0, _ITERATIONS * _EPOCHS * _MINIBATCHES)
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
def _iteration(learner: tuple[Any, Any], envs: tuple[Any, Any], key: Any) -> tuple[Any, ...]:
    def step(envs: tuple[Any, Any], key: Any) -> tuple[Any, Any]:
        seen, (to_act, to_step) = _rows(envs[0]), jax.random.split(key)
        log_probs, value = _NETWORK.apply(learner[0], seen)
        actions = jax.random.categorical(to_act, log_probs)
        sent = dict(zip(_ENV.agents, actions.reshape(-1, _ENVS), strict=True))
        after = jax.vmap(_ENV.step)(jax.random.split(to_step, _ENVS), envs[1], sent)
        row = seen, actions, _taken(log_probs, actions), value
        return after[:2], (row, _rows(after[2]), _rows(after[3]))

    def gae(later: tuple[Any, Any], now: tuple[Any, ...]) -> tuple[Any, Any]:
        value, reward, done = now
        advantage = reward + 0.99 * ~done * (later[1] + 0.95 * later[0]) - value
        return (advantage, value), advantage

    def epoch(learner: tuple[Any, Any], key: Any) -> Any:
        order = jax.random.permutation(key, rewards.size).reshape(_MINIBATCHES, -1)
        minibatches = [each.reshape(-1, *each.shape[2:])[order] for each in (*rows, advantages)]
        return jax.lax.scan(_update, learner, minibatches)

    to_collect, to_learn = jax.random.split(key)
    envs, (rows, rewards, done) = jax.lax.scan(step, envs, jax.random.split(to_collect, _STEPS))
    last = _NETWORK.apply(learner[0], _rows(envs[0]))[1]
    _, advantages = jax.lax.scan(gae, (0 * last, last), (rows[3], rewards, done), reverse=True)
    learner, _ = jax.lax.scan(epoch, learner, jax.random.split(to_learn, _EPOCHS))
    return learner, envs, _LENGTH * rewards.mean()


def main() -> None:
    key = jax.random.key(0)
    envs = jax.vmap(_ENV.reset)(jax.random.split(key, _ENVS))
    weights = _NETWORK.init(key, _rows(envs[0]))
    learner = weights, _OPTIMISER.init(weights)
    for count in sys.argv[2:]:
        for _ in range(int(count)):
            key, own = jax.random.split(key)
            learner, envs, episode_return = _iteration(learner, envs, own)
        print(f"return {episode_return:.2f}", flush=True)


if __name__ == "__main__":
    main()
