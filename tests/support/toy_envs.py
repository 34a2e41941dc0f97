"""Small real envs whose right data can be worked out on paper."""

import importlib
import itertools
import os
import random
import signal
import time
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import parallel_to_aec


class Toy(ParallelEnv):
    """Agent `i` terminates at step `dies[i]`. At step `length`, `ending` ends the rest."""

    metadata: ClassVar = {"name": "toy"}
    render_mode = None

    def __init__(self, names, length, dies=None, ending="terminated"):
        self.possible_agents = list(names)
        self.length, self.ending = length, ending
        self.dies = {names[int(place)]: step for place, step in (dies or {}).items()}
        self.rng = np.random.default_rng(0)
        self.episode = 0

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.t = 0
        self.episode += 1
        return {a: self.observe(a) for a in self.agents}, {a: {} for a in self.agents}

    def step(self, actions):
        assert set(actions) == set(self.agents), "exactly the living agents must act"
        for agent, action in actions.items():
            assert self.action_space(agent).contains(action), f"{action!r} is not in the space"
        rewards = {agent: self.reward(agent, action) for agent, action in actions.items()}
        self.t += 1
        over = self.t >= self.length
        ends = {
            a: self.dies.get(a) == self.t or (over and self.ending == "terminated") for a in actions
        }
        cuts = {a: over and not ends[a] for a in actions}
        self.agents = [a for a in self.agents if not (ends[a] or cuts[a])]
        return {a: self.observe(a) for a in actions}, rewards, ends, cuts, {a: {} for a in actions}

    def reward(self, agent, action):
        return 1.0


class Clock(Toy):
    """Each agent sees `[episode, step, 1 + its number]`, and gets `rewards` in turn."""

    def __init__(self, agents=2, length=5, rewards=(1.0,), **options):
        super().__init__([f"agent_{i}" for i in range(agents)], length, **options)
        self.rewards = rewards

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (3,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(5)

    def observe(self, agent):
        return np.array([self.episode, self.t, 1 + self.possible_agents.index(agent)], np.float32)

    def reward(self, agent, action):
        return self.rewards[self.t % len(self.rewards)]


class Fortune(Clock):
    """What its agents see and earn follows from its seed alone. `luck` is an info."""

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (5,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(4)

    def observe(self, agent):
        return self.rng.normal(100, 3, 5).astype(np.float32)

    def reward(self, agent, action):
        return self.rng.random()

    def step(self, actions):
        *rest, infos = super().step(actions)
        return *rest, {agent: {"luck": self.rng.random()} for agent in infos}


class Liar(Clock):
    """From step `at` on, `agent_1` is given something that its spaces rule out."""

    LIES: ClassVar = {
        "wider": lambda value: np.append(value, np.float32(0)),
        "scalar": lambda value: value[0],
        "row": lambda value: value[None],
        "float64": lambda value: value.astype(np.float64),
        "nan": lambda value: value * np.float32("nan"),
        "mapping": lambda value: {"inner": value},
        "ragged": lambda value: [[1.0], [1.0, 2.0]],
        "none": lambda value: None,
    }

    def __init__(self, lie, at=0, **options):
        super().__init__(**options)
        self.lie, self.at = lie, at

    def observe(self, agent):
        value = super().observe(agent)
        is_due = agent == "agent_1" and self.t >= self.at and self.lie in self.LIES
        return self.LIES[self.lie](value) if is_due else value

    def reward(self, agent, action):
        if self.lie == "raises":
            raise ZeroDivisionError("the env's own bug")
        return {"two_rewards": [1.0, 2.0], "inf_reward": np.inf}.get(self.lie, 1.0)


class Fragile(Clock):
    """At its step `fails_at`, over all episodes, it raises, exits, dies or hangs."""

    def __init__(self, fails_at, how="raises", **options):
        super().__init__(**options)
        self.left, self.how = fails_at, how

    def step(self, actions):
        self.left -= 1
        if not self.left:
            if self.how == "exits":
                raise SystemExit(0)
            if self.how == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.how == "hangs":
                Path(f"hung-{os.getpid()}").touch()
                sum(itertools.repeat(0))  # in C, where neither a thread nor a handler gets a turn
            raise ZeroDivisionError("the env's own bug")
        return super().step(actions)


class Paused(Clock):
    """It goes no further than its step `at`, over all episodes, while the file `pause` is there.

    So a run cannot finish before a test has signalled it, however fast the machine is.
    """

    def __init__(self, at, **options):
        super().__init__(**options)
        self.left = at

    def step(self, actions):
        self.left -= 1
        while not self.left and Path("pause").exists():
            time.sleep(0.001)
        return super().step(actions)


class Faulty(Clock):
    """In the process `rank` it raises, exits, dies, freezes or hangs, once a file `now` exists."""

    def __init__(self, rank, how, **options):
        super().__init__(**options)
        own = importlib.import_module("shapewright.runtime.distributed").rank()
        self.is_chosen, self.how = rank == own, how

    def step(self, actions):
        if self.is_chosen and Path("now").exists():
            if self.how == "raises":
                raise ZeroDivisionError("the env's own bug")
            if self.how == "exits":
                raise SystemExit(3)
            if self.how == "hangs":
                time.sleep(1000)
            if self.how == "blocks":  # as native code does, which no signal interrupts
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                time.sleep(1000)
            os.kill(os.getpid(), signal.SIGKILL if self.how == "dies" else signal.SIGSTOP)
        return super().step(actions)


class Gambler(Clock):
    """It draws from the global generators when it is made, and at every step."""

    def __init__(self, with_torch=False, **options):
        super().__init__(**options)
        self.torch = importlib.import_module("torch") if with_torch else None
        self.luck = self.draw()
        self.length = 2 + int(3 * random.random())

    def draw(self):
        return (
            random.random() + np.random.randn() + (self.torch.rand(()).item() if self.torch else 0)
        )

    def observe(self, agent):
        return np.array([self.luck, self.draw(), self.rng.random()], np.float32)

    def reward(self, agent, action):
        return action * self.draw()


def space_of(spec):
    """The Gymnasium space that a user with this declaration would have."""
    if "kind" not in spec:
        return spaces.Dict({name: space_of(leaf) for name, leaf in spec.items()})
    shape = tuple(
        next(iter(a.values())) if isinstance(a, dict) else a for a in spec.get("shape", ())
    )
    match spec["kind"]:
        case "continuous":
            dtype = np.dtype(spec.get("dtype", "float32"))
            widest = (
                (-np.inf, np.inf)
                if dtype.kind == "f"
                else (0, 1 if dtype.kind == "b" else np.iinfo(dtype).max)
            )
            bounds = [
                spec.get(name, unset) for name, unset in zip(("low", "high"), widest, strict=True)
            ]
            return spaces.Box(*(np.full(shape, bound, dtype) for bound in bounds), dtype=dtype)
        case "categorical" if shape and (start := spec.get("start", 0)):
            return spaces.Box(start, start + spec["n"] - 1, shape, np.int64)
        case "categorical" if shape:
            return spaces.MultiDiscrete(np.full(shape, spec["n"]))
        case "categorical":
            return spaces.Discrete(spec["n"], start=spec.get("start", 0))
        case "multi_categorical":
            return spaces.MultiDiscrete(spec["nvec"])
        case "multi_one_hot":
            return spaces.MultiBinary([sum(spec["nvec"])])
    return spaces.MultiBinary(list(shape))


_SPACES = {}


def _kept_space(spec):
    """Making a space takes longer than the rest of a step."""
    if (key := repr(spec)) not in _SPACES:
        _SPACES[key] = space_of(spec)
    return _SPACES[key]


def classes_of(spec):
    """The number of classes of each choice, and the shape of the whole."""
    shape = _kept_space(spec).shape
    match spec["kind"]:
        case "categorical":
            return [spec["n"]] * int(np.prod(shape)), shape
        case "one_hot":
            return [shape[-1]] * int(np.prod(shape[:-1])), shape
    return list(spec.get("nvec", ())), shape


def drawn(spec, rng):
    if "kind" not in spec:
        return {name: drawn(leaf, rng) for name, leaf in spec.items()}
    space = _kept_space(spec)
    classes, shape = classes_of(spec)
    if spec["kind"].endswith("one_hot"):
        hot = np.concatenate([np.eye(n)[rng.integers(n)] for n in classes])
        return hot.reshape(shape).astype(spec.get("dtype", "bool"))
    space.seed(int(rng.integers(2**31)))
    return np.asarray(space.sample()).astype(spec.get("dtype", space.dtype))


def indices_of(spec, action):
    """Each choice of an action, counted from 0."""
    classes, _ = classes_of(spec)
    if not spec["kind"].endswith("one_hot"):
        return (np.ravel(action) - spec.get("start", 0)).tolist()
    parts = np.split(np.ravel(action), np.cumsum(classes)[:-1])
    assert all(part.sum() == 1 for part in parts), f"{action} is not one-hot"
    return [int(part.argmax()) for part in parts]


def own_part(specs, agent):
    """A group's specs as they are for one agent, without the padding of `agent_sizes`."""
    if not isinstance(specs, dict):
        return specs
    if not isinstance(sizes := specs.get("agent_sizes"), list):
        own = {name: own_part(each, agent) for name, each in specs.items()}
        if isinstance(own.get("agents"), int) and "action_mask" in own and "n" in own["action"]:
            is_padded = "agent_sizes" in specs["action"]
            own["action_mask"] |= {"shape": [own["action"]["n"]]} if is_padded else {}
        return own
    own, size = {k: v for k, v in specs.items() if k != "agent_sizes"}, sizes[agent]
    if specs["kind"] == "categorical":
        return own | {"n": size}
    bounds = {k: own[k][:size] for k in ("low", "high") if isinstance(own.get(k), list)}
    return own | bounds | {"shape": [*own["shape"][:-1], size]}


class Echo(Toy):
    """Emits whatever is declared, and refuses an action that its space or its mask rules out."""

    def __init__(self, groups, state=None, length=3, **options):
        self.specs = {
            f"{name}_{i}": own_part(own, i)
            for name, own in groups.items()
            for i in range(own["agents"])
        }
        super().__init__(list(self.specs), length, **options)
        self.state_spec = state
        self.masks = {}
        self._actions = {agent: space_of(own["action"]) for agent, own in self.specs.items()}

    def observation_space(self, agent):
        own = self.specs[agent]
        if "action_mask" in own:
            return space_of({name: own[name] for name in ("observation", "action_mask")})
        return space_of(own["observation"])

    def action_space(self, agent):
        return self._actions[agent]

    def observe(self, agent):
        own = self.specs[agent]
        observation = drawn(own["observation"], self.rng)
        if "action_mask" not in own:
            return observation
        classes, _ = classes_of(own["action"])
        self.masks[agent] = [
            (self.rng.random(n) < 0.4) | (np.arange(n) == self.rng.integers(n)) for n in classes
        ]
        mask = np.concatenate(self.masks[agent]).reshape(_kept_space(own["action_mask"]).shape)
        return {"observation": observation, "action_mask": mask.astype(np.int8)}

    def step(self, actions):
        *results, infos = super().step(actions)
        return *results, {agent: {"t": self.t} for agent in infos}

    def state(self):
        return drawn(self.state_spec, self.rng)

    def reward(self, agent, action):
        spec = self.specs[agent]["action"]
        if classes_of(spec)[0]:
            chosen = indices_of(spec, action)
            for index, legal in zip(chosen, self.masks.get(agent, ()), strict=False):
                assert legal[index], f"{action} is illegal"
        return float(self.rng.random())


def echo_in_turns(**options):
    return parallel_to_aec(Echo(**options))


class Signal(Echo):
    """One-step episodes that pay up to 1 for the action that goes with a cue of 0 or 1.

    The cue is the observation, or lies in it as `shown` says. A blind policy gets half at most.
    """

    def __init__(self, groups, state=None, shown="index", differ=False):
        super().__init__(groups, state, length=1)
        self.shown, self.differ = shown, differ
        self.cues = {}

    def observe(self, agent):
        seen = super().observe(agent)
        cue = self.cues[agent] = int(self.rng.integers(2))
        own = self.specs[agent]
        observation = np.int64(cue)
        if self.shown != "index":
            observation = drawn(own["observation"], self.rng)
        if self.shown == "image":
            observation //= 4
            observation[:, 8 * cue : 8 * cue + 8] += 128
        elif self.shown == "entity":
            observation[:] = 0
            observation[0, 0] = observation[self.rng.integers(1, len(observation)), 1 + cue] = 1
        elif self.shown == "leaf":
            observation["cue"] = np.int64(cue)
        if "action_mask" not in own:
            return observation
        for legal in self.masks[agent]:
            legal[cue] = True
        return {
            **seen,
            "observation": observation,
            "action_mask": np.concatenate(self.masks[agent]),
        }

    def reward(self, agent, action):
        super().reward(agent, action)
        spec = self.specs[agent]["action"]
        wanted = self.cues[agent] ^ (self.differ and self.possible_agents.index(agent) % 2)
        if spec["kind"] == "continuous":
            place = (action - spec["low"]) / (spec["high"] - spec["low"])
            return float(np.mean(1 - np.abs(place - wanted)))
        chosen = np.ravel(action) if spec["kind"] == "binary" else indices_of(spec, action)
        return float(np.mean(np.equal(chosen, wanted)))


class TwoStep(Toy):
    """The game of Rashid et al. 2018, QMIX: the first agent picks the matrix that both then play.

    One pays 7 whatever they do. The other pays 8 if both choose 1, and next to nothing otherwise.
    """

    PAYOFFS: ClassVar = {1: [[7, 7], [7, 7]], 2: [[0, 1], [1, 8]]}

    def __init__(self):
        super().__init__(["agent_0", "agent_1"], length=2)

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return self.stage if self.t else 0

    def state(self):
        return self.observe(None)

    def step(self, actions):
        first, second = actions.values()
        self.pay = self.PAYOFFS[self.stage][first][second] if self.t else 0
        self.stage = self.stage if self.t else 1 + first
        return super().step(actions)

    def reward(self, agent, action):
        return self.pay


class Recall(Toy):
    """Shows a cue of 1 or 2, then only 0. The last of three steps pays for naming the cue."""

    def __init__(self):
        super().__init__(["agent_0"], length=3)

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        if not self.t:
            self.cue = int(self.rng.integers(2))
        return 0 if self.t else 1 + self.cue

    def reward(self, agent, action):
        return float(self.t == 2 and action == self.cue)


class Corridor(gymnasium.Env):
    """13 cells. Action `a` goes to cell `a + 1`, and the last cell ends the episode."""

    observation_space = spaces.Discrete(13)
    action_space = spaces.Discrete(12)

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        assert type(action) is int
        return action + 1, float(action == 11), action == 11, False, {}


class Doubling(Clock):
    """Its observation has `2 ** n` numbers, which no polynomial gives."""

    def __init__(self, n):
        super().__init__(agents=n + 1)
        self.width = 2**n

    def observation_space(self, agent):
        return spaces.Box(0, 1, (self.width,))

    def observe(self, agent):
        return np.zeros(self.width, np.float32)


class Unlike(Clock):
    """The last agent has more actions than the others."""

    def action_space(self, agent):
        return spaces.Discrete(5 + (agent == self.possible_agents[-1]))


class Revenant(Clock):
    """`agent_1` is away for step 2 and back for step 3, with or without a flag when it leaves."""

    def __init__(self, flag, **options):
        super().__init__(**options)
        self.flag = flag

    def step(self, actions):
        seen, rewards, ends, cuts, infos = super().step(actions)
        if self.t == 1:
            self.agents = ["agent_0"]
            {"terminated": ends, "truncated": cuts}.get(self.flag, {})["agent_1"] = True
        if self.t == 2:
            self.agents, seen["agent_1"] = list(self.possible_agents), self.observe("agent_1")
        return seen, rewards, ends, cuts, infos


class Relay(AECEnv):
    """Two players move in turn, four moves in all. Each move pays the other player its number."""

    metadata: ClassVar = {"name": "relay"}
    possible_agents: ClassVar = ["player_0", "player_1"]

    def observation_space(self, agent):
        return spaces.Dict(observation=spaces.Discrete(5), action_mask=spaces.MultiBinary(4))

    def action_space(self, agent):
        return spaces.Discrete(4)

    def observe(self, agent):
        is_on_turn = agent == self.agent_selection
        return {"observation": self.moves, "action_mask": (np.arange(4) == self.moves) & is_on_turn}

    def reset(self, seed=None, options=None):
        self.agents, self.moves, self.agent_selection = list(self.possible_agents), 0, "player_0"
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        assert action == self.moves, "only one action is legal"
        self.moves += 1
        self.agent_selection = self.possible_agents[self.moves % 2]
        self.rewards = {
            agent: self.moves * (agent == self.agent_selection) for agent in self.agents
        }
        self._cumulative_rewards[self.possible_agents[(self.moves - 1) % 2]] = 0
        self._accumulate_rewards()
        self.terminations = dict.fromkeys(self.agents, self.moves == 4)
        return None


class Knockout(Relay):
    """A third player is put out by the first move. Only whoever is on turn is shown a mask."""

    possible_agents: ClassVar = ["player_0", "player_1", "player_2"]

    def observation_space(self, agent):
        return spaces.Discrete(5)

    def observe(self, agent):
        is_on_turn = agent == self.agent_selection
        self.infos[agent] = {"action_mask": np.arange(4) == self.moves} if is_on_turn else {}
        return self.moves

    def step(self, action):
        super().step(action)
        if action == 0:
            self.terminations["player_2"] = True
            self._deads_step_first()


SPACES = {
    "box": lambda: spaces.Box(np.float32([0.1, -5]), np.float32([0.3, 7])),
    "box of 2x2 bounds": lambda: spaces.Box(
        np.float32([[0, 1], [2, 3]]), np.float32([[4, 5], [6, 7]])
    ),
    "box of one number": lambda: spaces.Box(-1, 1, (), np.float64),
    "box of integers": lambda: spaces.Box(3, 5, (2,), np.uint16),
    "discrete": lambda: spaces.Discrete(3, start=-7),
    "multi_discrete": lambda: spaces.MultiDiscrete([3, 4], start=[5, -2]),
    "grid": lambda: spaces.MultiDiscrete([[2, 2], [2, 2]], start=[[1, 1], [1, 1]]),
    "uneven grid": lambda: spaces.MultiDiscrete([[2, 3], [4, 5]]),
    "multi_binary": lambda: spaces.MultiBinary([2, 3]),
    "nested": lambda: spaces.Dict(
        a=spaces.Tuple([SPACES["discrete"](), SPACES["multi_discrete"]()])
    ),
    "text": lambda: spaces.Text(5),
}


class Spaced(gymnasium.Env):
    """Takes and gives anything in its two spaces, and nothing else."""

    def __init__(self, observation="box", action="discrete", mask=None):
        self.observation_space, self.action_space = SPACES[observation](), SPACES[action]()
        self.info = {"action_mask": np.int8(mask)} if mask else {}

    def reset(self, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), self.info

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        assert not self.info or self.info["action_mask"][action - self.action_space.start]
        return self.observation_space.sample(), 0.0, False, False, self.info


def broken(how):
    """A Clock with one of the usual slips in PettingZoo's API."""
    env = Clock()
    reset, step = env.reset, env.step
    match how:
        case "team reward":
            env.step = lambda actions: (step(actions)[0], 1.0, {}, {}, {})
        case "four values":
            env.step = lambda actions: step(actions)[:4]
        case "no info":
            env.reset = lambda seed: (reset(seed)[0], None)
        case "no seed":
            env.reset = lambda: reset()
        case "no agents":
            env.reset = lambda seed: ({}, {})
        case "no spaces":
            env.action_space = spaces.Discrete(5)
    return env


class Dials(Echo):
    """Two agents whose actions differ in size and in bounds. It keeps the last actions."""

    def action_space(self, agent):
        return spaces.Box(-1, 1, (2,)) if agent == "team_0" else spaces.Box(2, 6, (1,))

    def step(self, actions):
        self.sent = actions
        return super().step(actions)


class Ladder(gymnasium.Env):
    """Pays 1 for naming the level that it shows: 0 or 1 for 64 episodes, and then 2 or 3."""

    observation_space = gymnasium.spaces.Box(0, 3, (1,))
    action_space = gymnasium.spaces.Discrete(4)
    episodes = 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.episodes += 1
        self.level = self.np_random.integers(2) + 2 * (self.episodes > 64)
        return np.float32([self.level]), {}

    def step(self, action):
        return np.float32([self.level]), float(action == self.level), True, False, {}
