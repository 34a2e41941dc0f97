"""Gives each env its own state of the global random generators, and seeds an env's generators.

Many envs sample from the global generators. With one shared state, an env's random numbers would
depend on the other envs in its process.
"""

import hashlib
import random
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.random import mtrand

from shapewright.envs.values import fingerprint

_MAX_DEPTH = 3


class _State(NamedTuple):
    python: tuple[Any, ...]
    numpy: np.random.BitGenerator
    torch: Any
    """None if torch has not been imported. A worker imports torch only if its env does."""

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
    """Swaps each env's state into the global generators inside `with`. Inactive without a seed."""

    def __init__(self, seed: int | None) -> None:
        self._seed = seed
        self._states: dict[int | None, _State] = {}
        self._active: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.switch_to(None)

    def restart(self) -> None:
        """Returns each env's generators to their seeded state. Call it outside `with`."""
        self._states.clear()

    def switch_to(self, env: int | None) -> None:
        """Activates the state of `env`. None is the process's own state, and -1 a throwaway env."""
        if self._seed is not None and env != self._active:
            self._states[self._active] = _State.current()
            if env is not None and env not in self._states:
                self._states[env] = _State.seeded(self._seed, env + 1)
            self._states[env].apply()
            self._active = env


def generators_of(owner: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yields the path and value of each random generator among an object's nested attributes."""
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
