"""Derives the specs of the stages after the env: policy, collector, buffer, sample and loss."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

from shapewright.checker.chain import SpecChain
from shapewright.checker.counts import Counts
from shapewright.checker.experiment import Experiment
from shapewright.checker.findings import Findings
from shapewright.checker.replay import plan_replay
from shapewright.component import Learning, recipe
from shapewright.plan import BufferPlan, Stage
from shapewright.shapes import Axis, Spec, Specs
from shapewright.shapes.batches import agent_axes, along, for_envs, with_next
from shapewright.shapes.keys import group_of, is_carried, is_observation, under

_SHORT_SLICE = 32
"""Slices up to this length keep their padding, so that all samples fit one compiled graph."""


class StageSpecs:
    """Derives the specs of each stage from the declared specs, and plans the buffers."""

    def __init__(self, findings: Findings, experiment: Experiment, counts: Counts) -> None:
        """Passes the declared specs through the transforms, and then through the algorithms."""
        self.experiment, self.counts, self.buffer = experiment, counts, experiment.buffer
        self.declared, self.learners = experiment.step_specs, experiment.assignment.learners
        chain, algorithms = SpecChain(findings, experiment), experiment.algorithms
        self.transforms = chain.check("transforms")
        self.collected = chain.specs
        self.sample_transforms = chain.check("buffer.transforms", on_samples=True)
        self.network_inputs = chain.specs
        frames = counts.iterations * counts.frames
        fits = algorithms.check_compatibility(self.declared, self.buffer, frames)
        self.replay = plan_replay(findings, experiment, self.transforms)
        self.learning: dict[str, Learning] = {}
        if fits and chain.complete:
            self.learning = algorithms.plan(chain.specs, self.buffer, counts.updates)

    def stages(self, dataset_specs: Specs) -> list[Stage]:
        outputs = self._learner_specs(lambda learning: learning.acts)
        inputs = {
            key: spec
            for key, spec in self.network_inputs.items()
            if (group := group_of(key)) in self.learners
            and (is_observation(key) or key in (f"{group}.action_mask", f"{group}.action"))
        }
        actions = {key: inputs.pop(key) for key in [f"{group}.action" for group in self.learners]}
        batch = along(with_next({**self.collected, **outputs}), self.counts.steps)
        stored = {key: spec.stored() for key, spec in self._written.items()}
        terms = self.counts.sampling.over_rows(self._learner_specs(lambda learning: learning.terms))
        losses = [key for learning in self.learning.values() for key in learning.losses]
        terms |= dict.fromkeys(losses, Spec("continuous", "float32"))
        row = "one agent" if self.buffer.agent_rows else "the whole team"
        on_samples = [(t.step.stage, t.transform.name, t.specs) for t in self.sample_transforms]
        stages: list[tuple[str, str, Specs]] = [
            ("env", "one step of all envs, as declared", self.declared),
            *((t.step.stage, t.transform.name, t.specs) for t in self.transforms),
            ("policy", "what it reads and writes at one step", inputs | outputs | actions),
            ("collector", "one batch: steps stacked along time", batch),
            ("buffer", "what is held; each observation once", along(stored, self.counts.held)),
            *((name, about, self._sampled(specs)) for name, about, specs in on_samples),
            ("sample", f"a row is {row} at one step", self._sampled(self.network_inputs)),
            ("loss", "a term for each agent and step, then means over the living", terms),
        ]
        if self.experiment.offline:
            dataset = ("dataset", "one agent's step, as the files hold it", dataset_specs)
            stages = [dataset, *(stage for stage in stages if stage[0] != "collector")]
        return [Stage(name=name, about=about, keys=dict(keys)) for name, about, keys in stages]

    def buffers(self) -> list[BufferPlan]:
        """Plans one buffer for all groups, or one per group for the layout `[env, time, agent]`."""
        names = tuple(self.learners)
        owners = [(name,) for name in names] if self.buffer.agent_rows else [names]
        return [self._buffer(groups) for groups in owners if groups]

    def _buffer(self, groups: tuple[str, ...]) -> BufferPlan:
        rows, algorithms = self.counts.sampling.rows, self.experiment.algorithms
        others = self.learners.keys() - groups
        return BufferPlan(
            groups=groups,
            burn_in=self.buffer.burn_in if algorithms.replays_states else 0,
            specs={key: spec for key, spec in self._written.items() if group_of(key) not in others},
            recipe=recipe(
                "shapewright.runtime.ShapeSafeBuffer",
                layout=list(self.buffer.layout),
                capacity=self.counts.held.size * self.counts.held_envs,
                batch_size=prod(axis.size for axis in rows),
                sampler=self.buffer.sampler or ("slice" if len(rows) > 1 else "uniform"),
                slice_len=rows[1].size if len(rows) > 1 else None,
                trim_slices=len(rows) > 1 and rows[1].size > _SHORT_SLICE,
                gamma=algorithms.gammas or None,
                teams=[group for group in groups if group in algorithms.teams],
                longest_wait=self._longest_wait,
                **self.buffer.model_dump(include={"alpha", "beta", "n_step", "storage"}),
            ),
        )

    def buffer_bytes(self, buffer: BufferPlan) -> int:
        held = along(buffer.specs, self.counts.held).values()
        bookkeeping = 2 * 8 * self.counts.held_envs * self.counts.held.size
        newest = [spec for key, spec in buffer.specs.items() if is_carried(key)]
        return sum(spec.stored().bytes for spec in [*held, *newest]) + bookkeeping

    @property
    def _longest_wait(self) -> int:
        """How many frames the buffer looks ahead for an agent's next turn in a turn-based env.

        It is 0 without turns, and for sampled sequences, where `next` must be the following frame.
        """
        has_turns = any(f"{group}.acting" in self.declared for group in self.learners)
        players = sum(axis.size for axis in agent_axes(self.declared).values())
        return 2 * players if has_turns and len(self.counts.sampling.rows) == 1 else 0

    @property
    def _written(self) -> Specs:
        """The specs of one step that is written to the buffer."""
        specs = dict(self.collected)
        if self.replay:
            raw = [self.declared, *(t.specs for t in self.transforms)][self.replay.start]
            history = (Axis("history", self.replay.frames),) if self.replay.frames > 1 else ()
            specs = {key: spec for key, spec in specs.items() if key not in self.replay.keys}
            for key in (key for key in raw if key in self.replay.keys):
                specs[key] = replace(raw[key], features=(*history, *raw[key].features))
        return for_envs(self._buffered(specs), self.counts.held_envs)

    def _buffered(self, specs: Specs) -> dict[str, Spec]:
        """Returns the specs that the buffer keeps: what learners read, and what they add to it."""
        if not self.learners:
            return {}
        networks = [net for plan in self.learning.values() for net in plan.networks.values()]
        input_groups = {group_of(key) for network in networks for key in network.inputs}
        kept = {
            key: spec
            for key, spec in specs.items()
            if group_of(key) in (None, *self.learners)
            or (group_of(key) in input_groups and is_observation(key))
        }
        return kept | self._learner_specs(lambda learning: learning.stores)

    def _learner_specs(self, select: Callable[[Learning], Specs]) -> dict[str, Spec]:
        return {
            key: spec.over(self.experiment.envs, self.learners[group])
            for group, learning in self.learning.items()
            for key, spec in select(learning).items()
            if under(key, group)
        }

    def _sampled(self, specs: Specs) -> dict[str, Spec]:
        return self.counts.sampling.of(with_next(self._buffered(specs))) if self.learners else {}
