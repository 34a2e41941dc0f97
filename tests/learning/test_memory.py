"""A user's recurrent state: its gradients, the target's own state, the burn-in, and its uses."""

import pytest
import torch

import shapewright
from experiments import box, checked, clock, discrete, echo, experiment, only, training, untimed
from shapewright.acting.export import exported

pytestmark = pytest.mark.trains
SUM = {"type": "module", "target": "user_methods.Sum", "memory": 1}
GRU = {"type": "module", "target": "user_methods.Gru", "memory": 4}
STATE = ("team", "hidden")


def summing(*overrides):
    """Every first input is 1, so a state is the weight times the steps so far: at first 1."""
    config = clock(agents=2, envs=2, steps=8, length=8, sections={"model": SUM})
    return training(config, "algorithm=iql", "buffer={slice_len:2,batch_size:16}", *overrides)


def replayed(run, online, target):
    """Returns a minibatch that was collected at a weight of 1, and the step of each of its rows."""
    run.source.collect(lambda: None)
    run.source.store()
    learner = run.learners["team"]
    for network, weight in ((learner.q, online), (learner.target_q, target)):
        network.copies[0].module.weight.data.fill_(weight)
    (minibatch,) = run.source.samplers["team"].samples(1)
    return learner, minibatch, minibatch["team", "observation"][..., 1:2]


def test_outputs_backpropagates_through_the_slice():
    with summing() as run:
        learner, minibatch, _ = replayed(run, 1, 1)
        learner.q.outputs(minibatch)[0, 1, 0, 0].backward()
        assert learner.q.copies[0].module.weight.grad == 2


@pytest.mark.parametrize("layout", ["[env,time]", "[env,time,agent]"])
@pytest.mark.parametrize("burn_in", [0, 1, 3, 20])
def test_each_network_warms_up_and_unrolls_its_own_state(burn_in, layout):
    with summing(f"buffer.burn_in={burn_in}", f"buffer.layout={layout}") as run:
        learner, minibatch, steps = replayed(run, 10, 100)
        stored = (steps[:, :1] - burn_in).clamp(min=0)  # the steps that are not computed again
        values, unrolled = learner.q.unroll(minibatch)
        next_values, after = learner.target_q.unroll(unrolled["next"])
        torch.testing.assert_close(learner.q.outputs(minibatch["next"])[:, :-1], values[:, 1:])

    assert len(steps[:, 0].unique()) > 2
    assert torch.equal(unrolled[STATE], stored + 10 * (steps - stored))
    assert torch.equal(values[..., :1], stored + 10 * (steps - stored + 1))
    assert torch.equal(after[STATE], stored + 100 * (steps - stored + 1))
    assert torch.equal(next_values[..., :1], stored + 100 * (steps - stored + 2))
    values.flatten(2)[steps.flatten(1)[:, 0].argmax(), 0, 0].backward()
    assert learner.q.copies[0].module.weight.grad == 1  # none passes through the burn-in


@pytest.mark.parametrize(
    "overrides", [["algorithm=iql"], ["model=gru"]], ids=["no memory", "on-policy"]
)
def test_a_burn_in_without_an_old_state_is_warned_of_and_left_out(overrides):
    report = checked(clock(), "buffer.burn_in=2", *overrides)
    assert (only(report).key, report.plan.buffers[0].burn_in) == ("buffer.burn_in", 0)


@pytest.mark.parametrize(
    ("model", "algorithm"),
    [
        (GRU, "ippo"),
        (GRU | {"scope": "team"}, "qmix"),
        ({"type": "attention", "memory": 8, "width": 16, "hidden": []}, "pqn"),
    ],
    ids=["agent", "team", "attention"],
)
def test_it_recalls_a_cue_which_an_mlp_cannot(model, algorithm):
    def score(model):
        specs = {"observation": discrete(3), "action": discrete(2)}
        config = experiment("Recall", specs, agents=1, envs=8, steps=24, model=model)
        overrides = [f"algorithm={algorithm}", "algorithm.lr=0.02", "eval.episodes=40"]
        overrides += ["buffer={slice_len:3,batch_size:96}", "collector.total_frames=2880"]
        with training(config, *overrides, *["algorithm.updates=15"] * (algorithm == "qmix")) as run:
            return list(run.train())[-1]["eval/team/return"]

    assert score(model) == 1
    assert score({"type": "mlp"}) < 0.7


def with_everything(algorithm, learner, scope):
    action = box(2, low=-1, high=1) if algorithm in ("maddpg", "facmac") else discrete(3)
    model = GRU | {"scope": scope, "args": {"extra": 2}, "extra_outputs": {"extra": 2}}
    options = {"learner": f"user_methods.Curious{learner}", "args": {"extra": "extra"}}
    options |= {"epochs": 1} if learner[:3] in ("Ppo", "Hap", "Mat", "Pqn") else {"updates": 2}
    config = echo({"observation": box(3), "action": action}, agents=3, envs=3, steps=3)
    config["env"]["args"]["dies"] = {"1": 1}
    config |= {"model": model, "algorithm": options, "transforms": [{"type": "last_action"}]}
    return config | {"defaults": [{"override /algorithm": algorithm}]}


@pytest.mark.parametrize("scope", ["agent", "team"])
@pytest.mark.parametrize(
    ("algorithm", "learner"),
    [
        *[("mappo", "PpoLearner"), ("happo", "HappoLearner"), ("mat", "MatLearner")],
        *[("iql", "QLearner"), ("qplex", "MixedQLearner"), ("pqn", "PqnLearner")],
        *[("maddpg", "DdpgLearner"), ("facmac", "FacmacLearner"), ("masac", "SacLearner")],
    ],
)
def test_every_online_algorithm_trains_a_memory_and_an_extra_output(algorithm, learner, scope):
    config = with_everything(algorithm, learner, scope)
    assert shapewright.check(config, build=True).diagnostics == ()
    with training(config, "collector.total_frames=18") as run:
        first, second = run.train()
    assert second["team/loss_extra"] != first["team/loss_extra"]
    assert second["team/intrinsic_reward"] < first["team/intrinsic_reward"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("algorithm", "learner", "scope", "suffix"),
    [("mappo", "PpoLearner", "agent", ".pt2"), ("mat", "MatLearner", "team", ".onnx")],
)
def test_it_is_exported_with_its_states(algorithm, learner, scope, suffix):
    with training(with_everything(algorithm, learner, scope)) as run:
        list(run.train())
        _, signature = exported(run.learners.policy, "team", suffix)  # which verifies the file
    assert list(signature.outputs) == ["action", "next_hidden", "next_last_action"]


def test_it_is_resumed_loaded_and_frozen():
    config = with_everything("qmix", "MixedQLearner", "team")
    shapewright.run(config, "hydra.run.dir=run", "buffer={burn_in:2,capacity:18}")
    metrics = untimed(shapewright.resume("run", "collector.total_frames=18").metrics)
    assert metrics[1]["team/intrinsic_reward"] < 1  # the built weight was saved
    assert type(shapewright.load("run").network()).__name__ == "Gru"
    against = shapewright.run(config, "policies.team_0={type:frozen,run:run}", "hydra.run.dir=new")
    assert "team/fixed/return" in against.metrics[0]


@pytest.mark.parametrize("algorithm", ["ippo", "iql"])
def test_unshared_networks_run_on_the_next_steps_of_single_agents(algorithm):
    overrides = [f"algorithm={algorithm}", "algorithm.share_parameters=false", "buffer=agent_rows"]
    with training(clock(), *overrides) as run:
        list(run.train())
        (minibatch,) = run.source.samplers["team"].samples(1)
    assert run.learners["team"].policy.network.outputs(minibatch["next"]).shape[-1] == 5


@pytest.mark.parametrize(("low", "high"), [(1e4, 2e4), (-2e4, -1e4)])
def test_gates_that_large_observations_saturate_are_not_a_broken_memory(low, high):
    model = GRU | {"memory": 1, "args": {"width": 1}}
    config = echo({"observation": box(1, low=low, high=high), "action": discrete(2)}, model=model)
    codes = [d.code for d in shapewright.check(config, build=True).diagnostics]
    assert "S708" not in codes
