"""Steps several envs straight into arrays that the Plan has sized."""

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
from shapewright.envs.agent_index import AgentIndex
from shapewright.envs.copies import needs_single_copy
from shapewright.envs.encoding import encoder
from shapewright.envs.infos import InfoWriter
from shapewright.envs.rng import PerEnvRng, mix_seed
from shapewright.envs.simulator import BatchSimulator, Simulator, TimeStep
from shapewright.envs.step_writer import Mismatch, StepWriter, Where
from shapewright.envs.values import Array, Column
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import following, group_of
from shapewright.watchdog import Deadline

Arrays = dict[str, Array]
LEAST_TO_START = 120.0
"""Seconds that making the envs may take, however short the timeout is."""
_TO_CLOSE = 3.0
_INT32_SEEDS = 2**31
_AS_DOCUMENTED = Habits(reseed=False)


class VectorEnv(ABC):
    """A batch of envs. What it gives is by key, without `next.`, and is never written to again."""

    needs_single_copy = False
    """Whether its envs may ignore their seeds, so that only one of them is fit for evaluation."""

    @abstractmethod
    def reset(self, chosen: Array, seeds: Sequence[int] | None = None) -> Arrays:
        """Resets the envs whose flag is set. `seeds` has one for each env."""

    @abstractmethod
    def step(self, actions: Mapping[str, Array]) -> Arrays:
        """`actions` are by group, as declared."""

    def picture(self) -> Any:
        """What the first env looks like now, as `[height, width, RGB]`."""
        raise NotImplementedError("it draws no pictures")

    def close(self) -> None:  # noqa: B027 - not all hold anything
        """Lets go of the envs."""


class StatelessVectorEnv(VectorEnv):
    """A vector env that simulates nothing. A reset gives what a step would, without rewards."""

    def reset(self, chosen: Array, seeds: Sequence[int] | None = None) -> Arrays:
        return {k: v for k, v in self.step({}).items() if k != f"{group_of(k)}.reward"}


class LocalVectorEnv(VectorEnv):
    """A vector env that steps its envs in this process.

    An episode goes on while any agent plays. `GROUP.mask` says which ones do.

    `specs` are those of the Plan's `env` stage, and any `next.GROUP.info.NAME`. `mismatch` is told
    the key, shape and dtype of a value that is not as declared, just before the Fault is raised.
    With a `seed`, each env has random generators of its own. `first` is the number that the first
    of these envs has among all. A step or a reset may take `timeout` seconds. `has_peers`
    says that other processes of the run have copies of the env too.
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
        habits: Habits = _AS_DOCUMENTED,
        timeout: float = inf,
        warn: Warn = ignore,
        has_peers: bool = False,
    ) -> None:
        self._rng, self._first, self._deadline = PerEnvRng(seed), first, Deadline(timeout)
        (envs,) = specs[following("done")].batch
        self._actions = {group: specs[f"{group}.action"] for group in agent_axes(specs)}
        self._sent = {g: Column(f"{g}.action", spec) for g, spec in self._actions.items()}
        self.simulators: list[Simulator] = []
        self._places: list[Where] = []
        self._reseeds = habits.reseed
        has_copies = has_peers or first + envs.size > 1
        self._seeds_generators = has_copies or seed is not None
        """A lone env outside training keeps its generators, and so plays as in a plain loop."""
        self._seeders: dict[int, np.random.Generator] = {}
        with ExitStack() as cleanup, Deadline(max(timeout, LEAST_TO_START)):
            if seed is not None or self._reseeds is None:
                self._try_one(make, seed, warn, has_copies=has_copies)
            with self._rng:
                self._make_simulators(make, envs.size, cleanup)
            self._rng.restart()  # an env's constructor may have given them all the same seed
            self._index = AgentIndex(self.simulators[0], patterns, specs)
            if problems := list(self._index.misplaced()):
                for group, members in self._index.members.items():
                    mismatch(f"{group}.mask", (envs.size, len(members)), "bool")
                raise Fault(*problems)
            for found in self.simulators[0].review():
                if found.severity == "error":
                    raise Fault(found)
                warn(found)
            self._cleanup = cleanup.pop_all()
        for simulator in self.simulators:
            simulator.warn = warn
        self._encoders: dict[str, Callable[[Any], Any]] = {}
        self._infos = InfoWriter(specs, self._index.slots)
        self._writer = StepWriter(
            specs,
            self._index.slots,
            mismatch,
            warn,
            first=first,
            respawn=habits.respawn,
            is_list_exact=self.simulators[0].lists_only_living,
        )

    def reset(self, chosen: Array, seeds: Sequence[int] | None = None) -> Arrays:
        self._writer.begin(chosen)
        with self._rng, self._deadline:
            for env, (where, simulator) in self._numbered():
                if chosen[where].all():
                    self._rng.switch_to(env)
                    given = None if seeds is None else int(np.ravel(seeds[where])[0])
                    if given is not None and self._seeds_generators:
                        for generator in simulator.generators():
                            mix_seed(generator, given)
                    self._writer.take(where, _reset(simulator, self._seed(env, given)), simulator)
                elif isinstance(simulator, BatchSimulator) and chosen[where].any():
                    self._writer.take(where, simulator.reset_some(chosen[where]), simulator)
        if not self._encoders:
            self._check_spaces()
        return self._writer.finish()

    def step(self, actions: Mapping[str, Array]) -> Arrays:
        encoded = self._encoded(actions)
        self._writer.begin()
        with self._rng, self._deadline:
            for env, (where, simulator) in self._numbered():
                acting = encoded if isinstance(where, slice) else self._writer.acting(where)
                # TorchRL lets a caller step on without a reset. Such an env stays blank and done.
                if acting:
                    self._rng.switch_to(env)
                    moves = {agent: encoded[agent][where, ...] for agent in acting}
                    try:
                        time_step = simulator.step(moves)
                    except KeyError as error:
                        if isinstance(where, int) and error.args:
                            self._writer.refuse_lingering(where, error.args[0])
                        raise
                    self._writer.take(where, time_step, simulator)
                    self._infos.take(where, time_step.infos)
        return self._writer.finish() | self._infos.finish()

    @property
    def members(self) -> Mapping[str, Sequence[str]]:
        """The names of each group's agents, in their order along its agent axis."""
        return self._index.members

    def picture(self) -> Any:
        return self.simulators[0].picture()

    def moves(self, actions: Mapping[str, Array]) -> Arrays:
        """What `step` would send to the first env, by agent."""
        encoded = self._encoded(actions)
        return {agent: encoded[agent][0, ...] for agent in self._writer.acting(0)}

    def close(self) -> None:
        """Closes the envs. One that has hung may hang here too, and is then left as it is."""
        has_hung = self._deadline.has_expired
        with suppress(*[Fault] * has_hung), Deadline(_TO_CLOSE) if has_hung else self._deadline:
            self._cleanup.close()

    def _try_one(
        self, make: Callable[[], Simulator], seed: int | None, warn: Warn, *, has_copies: bool
    ) -> None:
        """Tries a spare env first, so that draws at import time shift no real env's stream."""
        with PerEnvRng(seed or 0) as rng:
            rng.switch_to(-1)
            with closing(make()) as spare:
                if has_copies and self._reseeds is not False:
                    self.needs_single_copy = needs_single_copy(spare, make, warn)
                if self._reseeds is None:
                    self._reseeds = spare.needs_every_seed()
        self._rng = PerEnvRng(None if spare.has_own_generator else seed)

    def _seed(self, env: int, given: int | None) -> int | None:
        """Returns a reset's seed. Where each needs one, they follow from the env's first."""
        if given is not None:
            self._seeders[env] = np.random.default_rng([given, 1])
            return given
        is_due = self._reseeds and env in self._seeders
        return int(self._seeders[env].integers(_INT32_SEEDS)) if is_due else None

    def _numbered(self) -> Iterator[tuple[int, tuple[Where, Simulator]]]:
        return enumerate(zip(self._places, self.simulators, strict=True), self._first)

    def _encoded(self, actions: Mapping[str, Array]) -> Arrays:
        for group, column in self._sent.items():
            column.refuse_unsendable(actions[group])
        slots = self._index.slots
        return {a: self._encoders[a](actions[g][:, place]) for a, (g, place) in slots.items()}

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

    def _check_spaces(self) -> None:
        """Comes after the first values, so that the trace gets a wrong shape from a real one."""
        if problems := list(self._index.misdeclared()):
            raise Fault(*problems)
        self._encoders = {
            agent: encoder(self._actions[group], self._index.spaces[agent]["action"])
            for agent, (group, _) in self._index.slots.items()
        }


def _reset(simulator: Simulator, seed: int | None) -> TimeStep:
    """Resets an env. One on native code, as Hanabi is, may take only seeds that fit an int32."""
    try:
        return simulator.reset(seed)
    except (OverflowError, RuntimeError, TypeError):
        if seed is None or seed < _INT32_SEEDS:
            raise
    return simulator.reset(seed % _INT32_SEEDS)
