"""Gives each env global random generators of its own.

Many envs draw from those. Shared, what one gets would depend on which others are in its process.
"""

import random
import sys
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.random import mtrand


class _State(NamedTuple):
    python: tuple[Any, ...]
    numpy: np.random.BitGenerator
    torch: Any
    """None where torch has not been imported, which a worker leaves to the env."""

    @classmethod
    def seeded(cls, *parts: int) -> Self:
        entropy, torch = np.random.SeedSequence(parts), sys.modules.get("torch")
        number = int(entropy.generate_state(1)[0])
        own = torch and torch.Generator().manual_seed(number).get_state()
        return cls(random.Random(number).getstate(), np.random.MT19937(entropy), own)

    @classmethod
    def current(cls) -> Self:
        torch = sys.modules.get("torch")
        own = torch and torch.default_generator.get_state()
        return cls(random.getstate(), mtrand.get_bit_generator(), own)

    def apply(self) -> None:
        random.setstate(self.python)
        mtrand.set_bit_generator(self.numpy)
        if self.torch is not None:
            sys.modules["torch"].default_generator.set_state(self.torch)


class PerEnvRng:
    """A state of the global random generators for each env.

    Inside `with`, they are handed from env to env. With no seed, nothing is done.
    """

    def __init__(self, seed: int | None) -> None:
        self._seed = seed
        self._states: dict[int | None, _State] = {}
        self._holder: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.switch_to(None)

    def switch_to(self, env: int | None) -> None:
        """None is the process itself, and -1 an env that is only made for a trial."""
        if self._seed is not None and env != self._holder:
            self._states[self._holder] = _State.current()
            if env is not None and env not in self._states:
                self._states[env] = _State.seeded(self._seed, env + 1)
            self._states[env].apply()
            self._holder = env
