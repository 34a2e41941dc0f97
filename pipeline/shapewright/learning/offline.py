"""Takes a dataset through the Plan's transforms into its buffers, and scores held-out rows."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

import numpy as np
import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.envs import TransformedEnv

from shapewright.acting.batched import batched_env
from shapewright.acting.distributions import action_head
from shapewright.acting.multi_agent import MultiAgentPolicy
from shapewright.acting.transforms import (
    Preprocessor,
    Stateless,
    freeze,
    gatherers,
    load_statistics,
    statistics_of,
    steps_of,
)
from shapewright.backend.tensors import Tree, leaves, nest
from shapewright.dataset.frames import Dataset
from shapewright.diagnostics import Fault
from shapewright.diagnostics.data_codes import DATA_DIFFERS
from shapewright.diagnostics.run_codes import WRITE_REFUSED
from shapewright.envs.values import Array
from shapewright.envs.vector_env import Arrays, VectorEnv
from shapewright.learning.buffer import ShapeSafeBuffer
from shapewright.learning.learners import Learners
from shapewright.learning.sampler import BatchSampler
from shapewright.plan import Plan
from shapewright.shapes import TIME, Axis, Specs
from shapewright.shapes.batches import along, for_envs, with_next
from shapewright.shapes.keys import FLAGS, NEXT, following, is_carried, under
from shapewright.targets import importing_from

_SCORED_ROWS, _SCORED_BYTES = 4096, 64 * 2**20


def fill(
    data: Dataset,
    buffers: Sequence[ShapeSafeBuffer],
    policy: MultiAgentPolicy,
    *,
    is_resumed: bool = False,
) -> dict[str, float]:
    """Writes a dataset into the buffers. Returns the totals of what they then hold."""
    plan, trace = policy.plan, policy.trace
    assert plan.dataset is not None
    if len(data) > plan.buffers[0].recipe["capacity"]:
        raise Fault(WRITE_REFUSED(f"the Plan has no room for {len(data):,} steps", "dataset.path"))
    trace.observe("dataset", _tensors(data.first))
    is_pure = all(step.is_pure for step in plan.transforms)
    for number, steps in enumerate(
        _transformed_in_bulk(data, policy)
        if is_pure
        else _transformed_by_episode(data, policy, is_resumed=is_resumed)
    ):
        if not number:
            policy.greedy(_as_envs(steps, plan))
        for each, buffer in zip(plan.buffers, buffers, strict=True):
            specs = along(with_next(each.specs), Axis(TIME, len(steps[following("done")])))
            buffer.extend(nest({key: steps[key][None] for key in specs}, Tree(specs)))

    withheld = _held_out_frames(data.starts, plan.dataset.held_out, plan.seed)
    skipped = data.is_next_unknown
    if (withheld | skipped).all():
        message = "every step that has a next observation is held out"
        raise Fault(DATA_DIFFERS(message, "dataset.held_out", help="lower it, or give more data"))
    rewards = 0.0
    for each, buffer in zip(plan.buffers, buffers, strict=True):
        buffer.divide(*map(torch.from_numpy, (data.starts, withheld, skipped)))
        trace.observe("buffer", held := buffer.allocated(), each.specs)
        rewards += sum(held[following(f"{g}.reward")].double().sum().item() for g in each.groups)
    return {
        "dataset/steps": buffers[0].shape[1],
        "dataset/episodes": int(data.starts.sum()),
        "dataset/reward_sum": rewards,
        "dataset/held_out_steps": int((withheld & ~skipped).sum()),
    } | ({"dataset/skipped_steps": int(skipped.sum())} if skipped.any() else {})


@torch.no_grad()
def held_out_metrics(learners: Learners, group: str, sampler: BatchSampler) -> dict[str, float]:
    """Returns a learner's losses, and how near its best action comes to the one that was taken."""
    specs = learners.policy.plan.specs("sample")
    row = sum(spec.bytes // spec.shape[0] for spec in specs.values())
    sample = sampler.withheld(max(1, min(_SCORED_ROWS, _SCORED_BYTES // row)))
    if sample is None:
        return {}
    own, learner = sample.get(group), learners[group]
    if not (acting := own.get("acting", own.get("mask"))).any():
        return {}
    head = action_head(specs[f"{group}.action"].over()).to(learners.device)
    best = head.draw_of(learner.act(sample, explore=False)["action"])[acting]
    taken = head.draw_of(own.get("action"))[acting]
    figures = dict(learner.assess(sample))
    if head.spec.kind == "continuous":
        errors = best - taken
        errors = errors[own["action_mask"][acting]] if "action_mask" in own else errors
        figures["action_error"] = errors.square().mean().sqrt()
    else:
        figures["accuracy"] = (best == taken).double().mean()
    return {f"held_out/{group}/{name}": figure.item() for name, figure in figures.items()}


def _held_out_frames(starts: Array, share: float, seed: int) -> Array:
    """Flags whole episodes that come near to the share or, if none do, the end of the data."""
    episode, wanted = starts.cumsum() - 1, share * len(starts)
    lengths = np.bincount(episode)
    order = np.random.default_rng(seed).permutation(len(lengths))
    order = order[lengths[order] <= 1.5 * wanted][: len(lengths) - 1]
    misses = np.abs(lengths[order].cumsum() - wanted)
    if len(order) and misses.min() <= wanted / 2:
        return np.isin(episode, order[: 1 + misses.argmin()])
    return np.arange(len(starts)) >= len(starts) - int(wanted)


def _transformed_in_bulk(data: Dataset, policy: MultiAgentPolicy) -> Iterator[dict[str, Tensor]]:
    """Yields frames through transforms that look at one step alone, thousands in one call."""
    with importing_from(policy.plan.folders):
        plan, transform = policy.plan, Preprocessor(policy.plan.transforms, torch.device("cpu"))
    step = with_next(plan.specs("env"))

    def report(stage: str, steps: TensorDictBase) -> None:
        policy.trace.observe(stage, steps[_one_frame_per_env(plan, len(steps))])

    for frames in data.chunks():
        steps = nest(_tensors(data.read(frames)), Tree(for_envs(step, len(frames))))
        report("env", steps)
        yield leaves(transform(steps, report))


def _transformed_by_episode(
    data: Dataset, policy: MultiAgentPolicy, *, is_resumed: bool
) -> Iterator[dict[str, Tensor]]:
    """Yields frames through transforms with a memory. A first pass gathers their statistics."""
    playback = _Playback(data, policy.plan.specs("env"))
    runs = data.runs()
    with closing(batched_env(policy.plan, policy.trace, None, playback)) as env:
        _refuse_missing_history(data, runs, env, policy.plan)
        load_statistics(env, policy.plan, policy.statistics)
        if gatherers(env.transform) and not is_resumed:
            for _ in playback.transformed(env, runs):
                pass
        freeze(env)
        policy.statistics = statistics_of(env, policy.plan)
        yield from playback.transformed(env, runs)


def _refuse_missing_history(data: Dataset, runs: Array, env: TransformedEnv, plan: Plan) -> None:
    """Refuses a transform that remembers earlier steps, where the data cannot give them."""
    before, jumps = plan.specs("env"), data.jumps(runs)
    for step, transform in zip(plan.transforms, steps_of(env, plan).values(), strict=True):
        changes_keys, before = plan.specs(step.stage) != before, plan.specs(step.stage)
        if step.is_pure or gatherers(transform) or isinstance(transform, Stateless):
            continue
        if len(jumps):
            message = (
                f"the next step does not begin where this one ends, which `{step.stage}` needs"
            )
            fix = "let each `new_obs` be the `obs` of its agent's next row, or drop the transform"
            raise data.fault(jumps[0], message, fix)
        if data.is_by_turns and changes_keys:
            message = f"`{step.stage}` needs what an agent sees while it waits, which no row holds"
            raise data.fault(0, message, "give every agent's row at every move, with `acting`")


class _Playback(VectorEnv):
    def __init__(self, data: Dataset, specs: Specs) -> None:
        self._data, self._specs = data, specs
        self._step: Arrays = {}

    @torch.no_grad()
    def transformed(self, env: TransformedEnv, runs: Array) -> Iterator[dict[str, Tensor]]:
        """Gives the transformed frames in their order. An env that is done early starts over."""
        envs, lengths = env.batch_size[0], np.diff(runs, append=len(self._data))
        for first in range(0, len(runs), envs):
            wanted = np.arange(first, first + envs)
            starts, sizes = runs[wanted % len(runs)], lengths[wanted % len(runs)]
            self._step = self._data.read(starts)
            now, parts, frames = env.reset(), [], []
            for t in range(sizes[wanted < len(runs)].max()):
                self._step = self._data.read(starts + t % sizes)
                for key in env.action_keys:
                    now.set(key, torch.from_numpy(self._step[".".join(key)]))
                step = env.step(now)
                is_real = (t < sizes) & (wanted < len(runs))
                parts.append(
                    {key: tensor[torch.from_numpy(is_real)] for key, tensor in leaves(step).items()}
                )
                frames.append(starts[is_real] + t)
                now = env.step_mdp(step)
            order = np.concatenate(frames).argsort()
            yield {key: torch.cat([part[key] for part in parts])[order] for key in parts[0]}

    def reset(self, chosen: Array, seeds: Sequence[int] | None = None) -> Arrays:
        seen = {key: self._step[key] for key in self._specs if is_carried(key)}
        flags = {k: v for k, v in self.step({}).items() if k.rpartition(".")[2] in FLAGS}
        return {key: np.zeros_like(array) for key, array in flags.items()} | seen

    def step(self, actions: Mapping[str, Array]) -> Arrays:
        return {k.removeprefix(f"{NEXT}."): v for k, v in self._step.items() if under(k, NEXT)}


def _one_frame_per_env(plan: Plan, count: int) -> Tensor:
    """Returns a frame for each env, for the stages that describe one step of each."""
    return torch.arange(plan.envs) % count


def _as_envs(steps: Mapping[str, Tensor], plan: Plan) -> TensorDictBase:
    frames = _one_frame_per_env(plan, len(steps[following("done")]))
    specs = {key: spec for key, spec in plan.specs("buffer").items() if is_carried(key)}
    seen = {
        key: spec.over(*(a for a in spec.batch if a.name != TIME)) for key, spec in specs.items()
    }
    return nest({key: steps[key][frames] for key in seen}, Tree(for_envs(seen, len(frames))))


def _tensors(arrays: Mapping[str, Array]) -> dict[str, Tensor]:
    return {key: torch.from_numpy(array) for key, array in arrays.items()}
