"""Steps N plain envs straight into arrays that the Plan has sized."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torchrl.envs import EnvBase

from shapewright.diagnostics import Fault
from shapewright.diagnostics.run_codes import TRACE_DIFFERS
from shapewright.runtime.env.intake import Intake, Mismatch
from shapewright.runtime.env.seating import compare_spaces, encoder, seat_agents
from shapewright.runtime.env.simulator import Simulator
from shapewright.runtime.tensors import Tree, envs_to_reset, nest
from shapewright.runtime.torch_specs import composite
from shapewright.shapes import Specs
from shapewright.shapes.batches import agent_axes
from shapewright.shapes.keys import FLAGS, NEXT, following, is_carried


class BatchedEnv(EnvBase):
    """An episode goes on while any agent plays. `GROUP.mask` says which ones do.

    `specs` are those of the Plan's `env` stage. `mismatch` is told the key, shape and dtype of a
    value that is not as declared, just before the Fault is raised.
    """

    def __init__(
        self,
        make: Callable[[], Simulator],
        specs: Specs,
        patterns: Mapping[str, Sequence[str]],
        mismatch: Mismatch = lambda key, shape, dtype: None,
    ) -> None:
        (envs,) = specs[following("done")].batch
        super().__init__(batch_size=torch.Size([envs.size]))
        roster = agent_axes(specs)
        self._planned = specs
        self.seeds: list[int | None] = [None] * envs.size
        """The seed of each env's next reset."""
        with ExitStack() as cleanup:
            self.simulators: list[Simulator] = []
            for _ in range(envs.size):
                self.simulators.append(make())
                cleanup.callback(self.simulators[-1].close)
            self._seats = seat_agents(
                self.simulators[0].agents,
                patterns,
                roster,
                lambda group, count: mismatch(f"{group}.mask", (envs.size, count), "bool"),
            )
            self._cleanup = cleanup.pop_all()
        self._encoders: dict[str, Callable[[Any], Any]] = {}

        seen = {key: spec for key, spec in specs.items() if is_carried(key)}
        after = {
            k.removeprefix(f"{NEXT}."): s for k, s in specs.items() if k.startswith(f"{NEXT}.")
        }
        flags = {key: spec for key, spec in after.items() if key.rpartition(".")[2] in FLAGS}
        self.observation_spec = composite(seen)
        self.full_action_spec = composite(
            {f"{group}.action": specs[f"{group}.action"] for group in roster}
        )
        self.full_reward_spec = composite(
            {key: spec for key, spec in after.items() if key not in flags}
        )
        self.full_done_spec = composite(flags)
        self._groups = list(roster)
        self._intake = Intake(seen, after, self._seats, mismatch)
        self._reset_tree, self._step_tree = Tree(seen | flags), Tree(seen | after)

    def _set_seed(self, seed: int | None) -> None:
        # Unlike `seed + env`, this gives runs with neighbouring seeds no env in common.
        self.seeds = np.random.SeedSequence(seed).generate_state(len(self.seeds)).tolist()

    def _reset(self, tensordict: TensorDictBase | None = None, **kwargs: Any) -> TensorDictBase:
        self._intake.begin(keep=True)
        for env in torch.arange(len(self.seeds))[envs_to_reset(tensordict)].tolist():
            seed, self.seeds[env] = self.seeds[env], None
            simulator = self.simulators[env]
            self._intake.take_reset(env, simulator.reset(seed), simulator)
        arrays = self._intake.finish()
        if not self._encoders:
            self._meet_spaces()
        return self._nested(arrays, self._reset_tree)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        actions = {g: tensordict.get((g, "action")).numpy(force=True) for g in self._groups}
        for group, action in actions.items():
            if action.shape != (spec := self._planned[f"{group}.action"]).shape:
                message = f"the env is sent `{group}.action` {list(action.shape)}, not {spec}"
                raise Fault(TRACE_DIFFERS(message, "transforms"))
        self._intake.begin(keep=False)
        for env, simulator in enumerate(self.simulators):
            playing = {}
            for agent in self._intake.playing[env]:
                group, place = self._seats[agent]
                playing[agent] = self._encoders[agent](actions[group][env, place])
            # TorchRL lets a caller step on without a reset. Such an env stays blank and done.
            outcome = simulator.step(playing) if playing else None
            self._intake.take_step(env, outcome, simulator)
        return self._nested(self._intake.finish(), self._step_tree)

    def close(self, *, raise_if_closed: bool = True) -> None:
        self._cleanup.close()
        super().close(raise_if_closed=False)

    def _meet_spaces(self) -> None:
        """After the first reset, so that a wrong shape reaches the trace from a real value."""
        first = self.simulators[0]
        compare_spaces(first, self._seats, self._planned)
        self._encoders = {
            agent: encoder(self._planned[f"{group}.action"], first.spaces(agent)["action"])
            for agent, (group, _) in self._seats.items()
        }

    @staticmethod
    def _nested(arrays: Mapping[str, Any], tree: Tree) -> TensorDictBase:
        return nest({key: torch.from_numpy(array) for key, array in arrays.items()}, tree)
