"""VMAS with its tensors left where they are. Without CUDA, the device is a pretend one."""

from contextlib import closing, nullcontext

import pytest
import torch

from acting import as_tensors, trace_for
from experiments import only, plan_of, run_and_compare
from pretend_cuda import pretend_cuda
from shapewright import Fault
from shapewright.acting.actor import Actor
from shapewright.acting.policy import random_policy
from shapewright.acting.rollout import Rollout
from shapewright.backend.tensors import leaves
from shapewright.envs.env_setup import EnvSetup
from shapewright.envs.on_device import DeviceVectorEnv
from shapewright.envs.placement import env_maker, local_vector_env

SMALL = ["collector={num_envs:3,frames_per_batch:24,total_frames:48}", "env.args.max_steps=5"]


@pytest.fixture(autouse=True)
def _with_a_gpu():
    with nullcontext() if torch.cuda.is_available() else pretend_cuda():
        yield


def vector_env_for(plan, device="cuda:0"):
    make = env_maker(plan, device=device)
    return DeviceVectorEnv(
        EnvSetup(make, plan.specs("env"), plan.env.patterns), torch.device(device)
    )


def random_rollout(plan, env):
    actor = Actor(random_policy(plan), plan.groups, device=env.device)
    return Rollout(env, actor, plan, trace_for(plan), 0)


def random_steps(plan, env):
    with closing(env):
        rollout, steps = random_rollout(plan, env), []
        torch.manual_seed(0)
        while len(steps) < 40:
            steps += [as_tensors(step, after) for step, after, _ in rollout.play_episodes(99)]
    return {key: torch.stack([step[key] for step in steps]) for key in steps[0]}


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        "env=navigation",
        "env=balance env.args.max_steps=99 env.args.package_mass=90",  # it soon falls
        "env=navigation_discrete",
        "env=navigation_discrete specs.agents.action={kind:one_hot,shape:[9]}",
    ],
)
def test_it_gives_what_the_way_over_the_host_does(words, monkeypatch):
    plan = plan_of(None, *SMALL, *words.split())
    vector_env = vector_env_for(plan, "cpu")  # a GPU would round differently
    monkeypatch.setattr(vector_env, "_step_on_cpu", pytest.fail)
    ours, hosts = (
        random_steps(plan, vector_env),
        random_steps(plan, local_vector_env(plan, trace_for(plan))),
    )
    assert ours.keys() == hosts.keys()
    assert [key for key in ours if not torch.equal(ours[key], hosts[key])] == []
    assert ours["next.done"].any()


@pytest.mark.parametrize(
    ("method", "harm", "code"),
    [
        ("observation", lambda x: x / 0, "S505"),
        ("observation", lambda x: x[:, 1:], "S502"),
        ("observation", lambda x: x.double(), "S502"),
        ("reward", lambda x: x * torch.nan, "S505"),
    ],
)
def test_a_wrong_value_is_still_refused(method, harm, code):
    plan = plan_of(None, "env=navigation", *SMALL)
    vector_env = vector_env_for(plan)
    with closing(vector_env):
        next(steps := random_rollout(plan, vector_env).play_episodes(2))
        scenario = vector_env.simulators[0].env.scenario
        right = getattr(scenario, method)
        setattr(scenario, method, lambda agent: harm(right(agent)))
        with pytest.raises(Fault) as stop:
            next(steps)
    assert only(stop.value).code == code
    assert "at step 2 of env 0" in only(stop.value).message


@pytest.mark.trains
@pytest.mark.parametrize(
    "words",
    [
        "env=navigation algorithm=mappo transforms=[{type:normalize},{type:stack_frames,n:2}]",
        "env=navigation algorithm=ippo model=gru transforms=[{type:step_limit,steps:3}]",
        "env=navigation algorithm=masac algorithm={warmup_frames:0,updates:2} buffer.batch_size=8",
        "env=navigation_discrete algorithm=qmix algorithm={warmup_frames:0,updates:2} "
        "buffer={sampler:prioritized,n_step:2,batch_size:8}",
    ],
)
def test_the_env_its_steps_and_the_buffer_stay_on_the_device(words):
    plan = plan_of(None, *words.split(), *SMALL, "device=cuda", "buffer.batch_size=8")
    run, metrics = run_and_compare(plan)
    world = run.source.collector.env.simulators[0].env
    held = [
        world.agents[0].state.pos,
        *leaves(run.source.batch).values(),
        *run.source.buffers[0].allocated().values(),
    ]
    assert {each.device.type for each in held} == {run.source.collector.env.device.type} == {"cuda"}
    assert "eval/agents/return" in metrics[-1]
