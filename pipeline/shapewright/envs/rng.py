"""Gives each env its own state of the global random generators, and tests how an env uses seeds.

Many envs sample from the global generators. With one shared state, an env's random numbers would
depend on the other envs in its process.
"""

import hashlib
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from operator import eq
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.random import mtrand

from shapewright.diagnostics.record import Warn
from shapewright.diagnostics.run_codes import ENV_HABIT
from shapewright.envs.simulator import Simulator
from shapewright.envs.values import fingerprint

_MAX_DEPTH = 3
_RESETS, _SECONDS = 16, 10.0
"""The most resets, and seconds, spent on testing whether one seed always gives the same start."""


class _State(NamedTuple):
    python: tuple[Any, ...]
    numpy: np.random.BitGenerator
    torch: Any
    """The state of torch's CPU generator, or None if this process has not imported torch."""

    @classmethod
    def seeded(cls, *parts: int) -> Self:
        entropy, torch = np.random.SeedSequence(parts), sys.modules.get("torch")
        number = int(entropy.generate_state(1)[0])
        torch_state = torch and torch.Generator().manual_seed(number).get_state()
        return cls(random.Random(number).getstate(), np.random.MT19937(entropy), torch_state)

    @classmethod
    def current(cls) -> Self:
        torch = sys.modules.get("torch")
        torch_state = torch and torch.default_generator.get_state()
        return cls(random.getstate(), mtrand.get_bit_generator(), torch_state)

    def apply(self) -> None:
        random.setstate(self.python)
        mtrand.set_bit_generator(self.numpy)
        if self.torch is not None:
            sys.modules["torch"].default_generator.set_state(self.torch)


class PerEnvRng:
    """A context that gives each env its own state of the global generators, if `seed` is set."""

    def __init__(self, seed: int | None, *, start_with: int | None = None) -> None:
        self._seed, self._start_with = seed, start_with
        self._states: dict[int | None, _State] = {}
        self._active: int | None = None

    def __enter__(self) -> Self:
        self.switch_to(self._start_with)
        return self

    def __exit__(self, *exception: object) -> None:
        self.switch_to(None)

    def switch_to(self, env: int | None) -> None:
        """Loads env number `env`'s state into the global generators. None loads the process's."""
        if self._seed is not None and env != self._active:
            self._states[self._active] = _State.current()
            if env is not None and env not in self._states:
                self._states[env] = _State.seeded(self._seed, env + 1)
            self._states[env].apply()
            self._active = env


def generators_of(owner: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yields each random generator in `owner`'s nested attributes, as `(("env", "rng"), rng)`."""
    torch = sys.modules.get("torch")
    kinds = (np.random.Generator, np.random.RandomState, *([torch.Generator] if torch else []))
    for name, value in list(getattr(owner, "__dict__", {}).items()):
        if isinstance(value, kinds) or type(value) is random.Random:
            yield (*path, name), value
        elif len(path) + 1 < _MAX_DEPTH and not (callable(value) or isinstance(value, ModuleType)):
            yield from generators_of(value, (*path, name))


def state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def mix_seed(generator: Any, seed: int) -> None:
    """Reseeds a generator from `seed` and the generator's current state.

    Mixing in the state preserves the effect of a seed given to the env's constructor. It also keeps
    a generator that evaluation shares with training from returning to one state repeatedly.
    """
    digest = hashlib.sha256(repr((seed, fingerprint(state_of(generator)))).encode()).digest()
    mixed = int.from_bytes(digest[:4])
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(mixed).state
    elif isinstance(generator, np.random.RandomState | random.Random):
        generator.seed(mixed)
    else:
        generator.manual_seed(mixed)


def needs_single_copy(spare: Simulator, make: Callable[[], Simulator], warn: Warn) -> bool:
    """Returns True if the env may ignore `reset`'s seed, so evaluation must use one copy of it.

    The test resets `spare`, a throwaway env, and warns if a second copy from `make` has the same
    starts. Nothing is stepped, so later randomness is suspected only if the constructor has a seed.
    """
    if spare.has_own_generator:
        return False
    starts = list(_starts(spare, seed=0))
    if all(start == starts[0] for start in starts):
        return spare.is_seeded_when_made and next(_starts(spare, seed=1)) == starts[0]
    first, again, other_seed = (_generator_states(spare, seed) for seed in (0, 0, 1))
    if first == again != other_seed:  # the seed is used, but shows only after the first step
        return True
    with closing(make()) as other:
        if all(map(eq, starts, _starts(other, seed=1))):
            message = "the env ignores the seed of `reset`, so its copies play the same episodes"
            note = "evaluation uses a single copy, and so counts no episode twice"
            fix = "seed the env's randomness in `reset(seed=...)`, or set `collector.num_envs: 1`"
            warn(ENV_HABIT(message, "collector.num_envs", notes=[note], help=fix).as_warning())
    return True


def _generator_states(simulator: Simulator, seed: int) -> Any:
    with PerEnvRng(seed, start_with=0):
        simulator.reset(seed)
    return fingerprint([state_of(generator) for generator in simulator.generators()])


def _starts(simulator: Simulator, seed: int) -> Iterator[Any]:
    deadline = time.monotonic() + _SECONDS
    for generator in simulator.generators():
        mix_seed(generator, seed)
    for count in range(_RESETS):
        with PerEnvRng(seed, start_with=0):
            start = fingerprint(dict(simulator.reset(seed).obs))
        yield start
        if count and time.monotonic() > deadline:
            return
