"""The interface of a batch of envs, and the batch of simulators in this process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from math import inf
from typing import Any

import numpy as np

from shapewright.component.env_adapter import Habits
from shapewright.diagnostics import Fault
from shapewright.diagnostics.record import Warn, ignore
from shapewright.diagnostics.run_codes import CANNOT_BUILD
from shapewright.envs.copies import needs_single_copy
from shapewright.envs.infos import InfoWriter
from shapewright.envs.rng import PerEnvRng, mix_seed
from shapewright.envs.simulator import BatchSimulator, Simulator, TimeStep
from shapewright.envs.step_writer import StepWriter, Where
from shapewright.envs.validation import Mismatch
from shapewright.envs.values import Array
from shapewright.shapes import Specs
from shapewright.shapes.keys import following
from shapewright.watchdog import Deadline

Arrays = dict[str, Array]
STARTUP_SECONDS = 120.0
"""The least time in seconds that making the envs is allowed, however short the timeout is."""
_SECONDS_TO_CLOSE = 3.0
_INT32_SEEDS = 2**31
_NO_RESEEDING = Habits(reseed=False)


class VectorEnv(ABC):
    """A batch of envs. It returns validated arrays by dotted key, and never reuses their memory."""

    device: Any = None
    """The GPU on which it takes and returns tensors in place of arrays, if any."""
    needs_single_copy = False
    """Whether its envs may ignore their seeds, so that evaluation must use only one of them."""

    @abstractmethod
    def reset(self, reset_mask: Array, seeds: Sequence[int] | None = None) -> Arrays:
        """Resets the envs of the mask. `seeds` has one seed for each env."""

    @abstractmethod
    def step(self, actions: Mapping[str, Array]) -> Arrays:
        """Takes each group's declared `[env, agent, ...]` actions. Returns the `next` values."""

    def render(self) -> Any:
        """Returns an image of the first env, as `[height, width, RGB]`."""
        raise NotImplementedError("it draws no pictures")

    def close(self) -> None:  # noqa: B027 - optional
        """Releases the envs."""


class LocalVectorEnv(VectorEnv):
    """Steps simulators one after another in this process.

    `specs` are those of the Plan's `env` stage, and any `next.GROUP.info.NAME`. With a `seed`, each
    env has its own global random generators. `first` is the number of the first env among all of
    the process. A step or a reset may take `timeout` seconds. `has_peers` says that other
    processes of the run have copies of the env too.
    """

    def __init__(
        self,
        make: Callable[[], Simulator],
        specs: Specs,
        patterns: Mapping[str, Sequence[str]],
        mismatch: Mismatch = lambda key, shape, dtype: None,
        *,
        seed: int | None = None,
        first: int = 0,
        habits: Habits = _NO_RESEEDING,
        timeout: float = inf,
        warn: Warn = ignore,
        has_peers: bool = False,
    ) -> None:
        self._rng, self._first, self._deadline = PerEnvRng(seed), first, Deadline(timeout)
        (envs,) = specs[following("done")].shape[:1]
        self.simulators: list[Simulator] = []
        self._places: list[Where] = []
        self._reseeds = habits.reseed
        has_copies = has_peers or first + envs > 1
        # A lone env outside training keeps its generators, so it plays as in a plain loop.
        self._seeds_generators = has_copies or seed is not None
        self._seed_streams: dict[int, np.random.Generator] = {}
        with ExitStack() as cleanup, Deadline(max(timeout, STARTUP_SECONDS)):
            if seed is not None or self._reseeds is None:
                self._inspect_spare(make, seed, warn, has_copies=has_copies)
            with self._rng:
                self._make_simulators(make, envs, cleanup)
            self._rng.restart()  # an env's constructor may have given all envs the same seed
            self._writer = StepWriter(
                self.simulators[0],
                specs,
                patterns,
                mismatch,
                warn,
                respawn=habits.respawn,
                first_env=first,
            )
            for problem in self.simulators[0].review():
                if problem.severity == "error":
                    raise Fault(problem)
                warn(problem)
            self._cleanup = cleanup.pop_all()
        for simulator in self.simulators:
            simulator.warn = warn
        self.members = self._writer.index.members
        """The names of each group's agents, in their order along its agent axis."""
        self._infos = InfoWriter(specs, self._writer.index.slots)

    def reset(self, reset_mask: Array, seeds: Sequence[int] | None = None) -> Arrays:
        self._writer.begin(reset_mask)
        with self._rng, self._deadline:
            for env, (where, simulator) in self._numbered():
                if reset_mask[where].all():
                    self._rng.switch_to(env)
                    seed = None if seeds is None else int(np.ravel(seeds[where])[0])
                    if seed is not None and self._seeds_generators:
                        for generator in simulator.generators():
                            mix_seed(generator, seed)
                    self._writer.write(where, _reset(simulator, self._seed(env, seed)), simulator)
                elif isinstance(simulator, BatchSimulator) and reset_mask[where].any():
                    self._writer.write(where, simulator.reset_some(reset_mask[where]), simulator)
        return self._writer.finish()

    def step(self, actions: Mapping[str, Array]) -> Arrays:
        encoded = self._writer.encode(actions)
        self._writer.begin()
        with self._rng, self._deadline:
            for env, (where, simulator) in self._numbered():
                acting = encoded if isinstance(where, slice) else self._writer.acting(where)
                if acting:  # an env that has ended and was not reset stays blank and done
                    self._rng.switch_to(env)
                    try:
                        time_step = simulator.step({a: encoded[a][where, ...] for a in acting})
                    except KeyError as error:
                        if isinstance(where, int) and error.args:
                            self._writer.refuse_lingering(where, error.args[0])
                        raise
                    self._writer.write(where, time_step, simulator)
                    self._infos.write(where, time_step.infos)
        return self._writer.finish() | self._infos.finish()

    def render(self) -> Any:
        return self.simulators[0].render()

    def close(self) -> None:
        """Closes the envs. An env that has hung may hang here too, and is then left open."""
        if self._deadline.has_expired:
            with suppress(Fault), Deadline(_SECONDS_TO_CLOSE):
                self._cleanup.close()
        else:
            with self._deadline:
                self._cleanup.close()

    def _inspect_spare(
        self, make: Callable[[], Simulator], seed: int | None, warn: Warn, *, has_copies: bool
    ) -> None:
        """Builds a throwaway env first, to find out how the env uses seeds.

        Random numbers that its imports use then do not shift the stream of a real env.
        """
        with PerEnvRng(seed or 0) as rng:
            rng.switch_to(-1)
            with closing(make()) as spare:
                if has_copies and self._reseeds is not False:
                    self.needs_single_copy = needs_single_copy(spare, make, warn)
                if self._reseeds is None:
                    self._reseeds = spare.needs_every_seed()
        self._rng = PerEnvRng(None if spare.has_own_generator else seed)

    def _seed(self, env: int, first_seed: int | None) -> int | None:
        """Returns a reset's seed. If every reset needs one, they derive from the env's first."""
        if first_seed is not None:
            self._seed_streams[env] = np.random.default_rng([first_seed, 1])
            return first_seed
        if self._reseeds and env in self._seed_streams:
            return int(self._seed_streams[env].integers(_INT32_SEEDS))
        return None

    def _numbered(self) -> Iterator[tuple[int, tuple[Where, Simulator]]]:
        return enumerate(zip(self._places, self.simulators, strict=True), self._first)

    def _make_simulators(
        self, make: Callable[[], Simulator], envs: int, cleanup: ExitStack
    ) -> None:
        made = 0
        while made < envs:
            self._rng.switch_to(self._first + made)
            simulator = make()
            cleanup.callback(simulator.close)
            self.simulators.append(simulator)
            size = simulator.envs if isinstance(simulator, BatchSimulator) else None
            if size and envs % size:
                message = f"the env is a batch of {size}, which does not go into {envs} envs"
                fix = "pass `${collector.num_envs}` on to it in `env.args`"
                raise Fault(CANNOT_BUILD(message, "collector.num_envs", "env.args", help=fix))
            self._places.append(slice(made, made + size) if size else made)
            made += size or 1


def _reset(simulator: Simulator, seed: int | None) -> TimeStep:
    """Resets an env, and retries with a 31-bit seed, which native envs such as Hanabi need."""
    try:
        return simulator.reset(seed)
    except (OverflowError, RuntimeError, TypeError):
        if seed is None or seed < _INT32_SEEDS:
            raise
    return simulator.reset(seed % _INT32_SEEDS)
