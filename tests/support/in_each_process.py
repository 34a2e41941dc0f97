"""What tests have each process of a group do. A new process cannot import a test's own module."""

import torch

from experiments import run_and_compare
from graphs import assert_learns_as_eager, replayed
from pretend_cuda import pretend_cuda
from shapewright import Fault
from shapewright.backend import collectives
from shapewright.learning.learner import weights_of
from shapewright.learning.trainer import Trainer
from shapewright.runtime.distributed import rank, world_size
from shapewright.tracking import Sink
from shapewright_plugins.algorithms import masked_mean


def updated(plan, batch):
    """Learns from this process's envs of the batch. Returns gradients, weights and metrics."""
    with Trainer(plan.per_process(), Sink()) as run:
        learner, gradients = run.learners["team"], []
        modules = [p for p in learner.all_parts().values() if isinstance(p, torch.nn.Module)]
        trained = [each for module in modules for each in module.parameters()]

        def note(*_):
            gradients.append([None if p.grad is None else p.grad.clone() for p in trained])

        learner.optimiser._optimiser.register_step_pre_hook(note)
        run.source.batch = batch.chunk(world_size())[rank()]
        sampler = run.source.samplers["team"]
        sampler.lazy_samples = lambda count: sampler.epoch()  # every row once
        run.source.store()
        torch.manual_seed(0)  # for the order of HAPPO's agents
        metrics = run._learn()
        return gradients, [dict(weights_of(module)) for module in modules], metrics


def steps_taken(plan, batch):
    with Trainer(plan.per_process(), Sink()) as run:
        run.source.batch, living = batch.chunk(world_size())[rank()], []
        run.source.store()
        sampler = run.source.samplers["team"]
        for minibatch in sampler.samples(3) if plan.buffers[0].recipe["gamma"] else sampler.epoch():
            living.append(bool(minibatch["team", "mask"].any()))
        run._learn()
        return living


def collected(plan):
    with Trainer(plan.per_process(), Sink()) as run:
        metrics = list(run.train())
        return metrics, run.learners.statistics, run.state_dict()["buffers"], run.source.batch


def compiled_as_eager(plan):
    run = replayed(plan.per_process())
    assert_learns_as_eager(run, plan.per_process())
    return run.compiled


def trained_as_planned(plan):
    """Returns the optimisers' states. Unlike weights, they are never taken from the leader."""
    run, _ = run_and_compare(plan.per_process(), may_idle=True)
    return {
        group: learner.optimiser.state_dict()["state"] for group, learner in run.learners.items()
    }


def deviation_of(terms, weights):
    """Returns a function of two means, and its gradient as an `Optimiser` would have it."""
    scale = torch.nn.Parameter(torch.tensor([1.0, 2.0]))
    terms, weights = (each.chunk(world_size())[rank()] for each in (terms, weights))
    values = terms * scale
    result = masked_mean((values - masked_mean(values, weights)) ** 4, weights).sqrt()
    result.backward()
    collectives.average_gradients([scale])
    return result.detach(), scale.grad


def copied_and_compared():
    collectives.copy_from_leader(own := [torch.tensor([rank() + 7], dtype=torch.int16)])
    try:
        collectives.require_alike(device="cpu", dataset=rank())
    except Fault as fault:
        return own, str(fault)
    return own, None


def saved_on_gpus(plan):
    """Returns the buffer's part of a checkpoint, after training on a pretend GPU each."""
    with pretend_cuda(gpus=2), Trainer(plan.per_process(), Sink()) as run:
        list(run.train())
        assert run.source.buffers[0].allocated()["agents.observation"].is_cuda
        return run.state_dict()["buffers"][0]["steps"]


def losses_after_an_update(plan, batch):
    with Trainer(plan.per_process(), Sink()) as run:
        run.source.batch, learner = batch.chunk(world_size())[rank()], run.learners["team"]
        run.source.store()
        (minibatch,) = run.source.samplers["team"].epoch()
        learner.update(minibatch)
        losses = learner.losses(minibatch, learner.loss_weights(minibatch))
        return {name: loss.item() for name, loss in losses.items()}
