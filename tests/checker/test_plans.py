"""Experiments with known shapes."""

import pytest

from experiments import checked, only, plan_of, run_and_compare, training
from generator import Generator
from soundness import FAULTS, accepted_and_run, assert_contains, planted_and_refused, refused


def test_kaz_with_one_archer_at_every_stage():
    plan = plan_of(None, "agents.archers=1", "buffer=agent_rows")
    assert [(s.name, s.keys["archers.observation"].shape) for s in plan.stages[:-1]] == [
        ("env", (64, 1, 22, 11)),
        ("transforms.0", (64, 1, 22, 11)),
        ("policy", (64, 1, 22, 11)),
        ("collector", (64, 32, 1, 22, 11)),
        ("buffer", (64, 32, 1, 22, 11)),
        ("sample", (256, 22, 11)),
    ]
    assert plan.specs("env")["state"].shape == (64, 21, 10)
    assert not any("knights" in key for stage in plan.stages for key in stage.keys)


@pytest.mark.trains
def test_the_predicted_bytes_are_what_the_buffers_allocate():
    overrides = ["agents.knights=1", "buffer=agent_rows", "collector.num_envs=2"]
    with training(None, *overrides) as run:
        allocated = sum(buffer.bytes for buffer in run.source.buffers)
    assert plan_of(None, *overrides).buffer_bytes == allocated


@pytest.mark.trains
def test_an_argument_that_changes_shapes_gives_the_envs_real_ones():
    short = ["collector.num_envs=1", "collector.frames_per_batch=2", "collector.total_frames=2"]
    plan = plan_of(None, "env.args.obs_method=vector", "env.args.max_arrows=1", *short)
    assert plan.specs("env")["archers.observation"].shape == (1, 2, 14, 5)
    run_and_compare(plan)


def test_one_archer_in_replay():
    overrides = [
        "algorithm=iql",
        "experiment=one_archer",
        "env.args.max_arrows=9",
        "collector.num_envs=1",
    ]
    plan = plan_of(None, *overrides, "buffer={capacity:2e6,batch_size:64}")
    assert plan.specs("sample")["archers.observation"].shape == (64, 21, 11)


def test_total_frames_round_up_to_whole_batches():
    assert plan_of(None, "collector.total_frames=2049").total_frames == 4096


def test_a_plan_cannot_be_changed():
    plan = plan_of()
    with pytest.raises(TypeError):
        plan.config["agents"]["archers"] = 9
    with pytest.raises(TypeError):
        plan.stages[0].keys.clear()
    with pytest.raises(ValueError, match="frozen"):
        plan.seed = 1


TINY = ["collector.num_envs=2", "collector.frames_per_batch=8", "collector.total_frames=16"]
CORRIDOR = """
    agents: {walker: 1}
    env: {library: gymnasium, target: toy_envs.Corridor}
    specs:
      walker:
        observation: {kind: categorical, n: 13}
        action: {kind: categorical, n: 12}
"""


@pytest.mark.trains
@pytest.mark.parametrize("transforms", ["[]", "[{type:one_hot}]"])
def test_a_discrete_observation_is_encoded_once(transforms):
    plan = plan_of(CORRIDOR, f"transforms={transforms}", *TINY)
    actor = plan.learning["walker"].networks["actor"]
    assert (actor.input_width, actor.outputs) == (13, 12)
    run, _ = run_and_compare(plan)
    weights = [each.shape for each in run.learners["walker"].actor.parameters() if each.ndim == 2]
    assert (weights[0][1], weights[-1][0]) == (13, 12)


def test_encoding_it_twice_is_refused():
    diagnostic = only(checked(CORRIDOR, "transforms=[{type:one_hot},{type:one_hot}]"))
    assert diagnostic.key == "transforms.1"
    assert "one_hot already" in diagnostic.message


BOARD = """
    agents: {player: 1}
    env: {library: torchrl, target: torchrl_envs.Board}
    dims: {row: 8, col: 8, piece: 13}
    specs:
      player:
        observation: {kind: one_hot, shape: [row, col, piece], dtype: float32}
        action: {kind: one_hot, shape: [10]}
"""


@pytest.mark.trains
@pytest.mark.parametrize(
    ("transform", "shape", "kind", "classes"),
    [
        ("{type:flatten}", (832,), "multi_one_hot", (13,) * 64),
        ("{type:flatten,axes:[row,col]}", (64, 13), "one_hot", (13,)),
        ("{type:flatten,axes:[col,piece]}", (8, 104), "multi_one_hot", (13,) * 8),
        ("{type:permute,axes:[piece,row,col]}", (13, 8, 8), "binary", ()),
    ],
)
def test_a_one_hot_board_keeps_as_much_of_its_kind_as_is_true(transform, shape, kind, classes):
    plan = plan_of(BOARD, f"transforms=[{transform}]", *TINY)
    spec = plan.specs("transforms.0")["player.observation"]
    assert (spec.shape, spec.kind, spec.classes) == ((2, 1, *shape), kind, classes)
    run, _ = run_and_compare(plan)
    assert_contains(plan.specs("collector"), run.source.batch)


@pytest.mark.trains
def test_groups_with_different_specs():
    scouts = {
        "observation": {
            "pixels": {
                "kind": "continuous",
                "shape": [{"channel": 3}, {"height": 64}, {"width": 64}],
            }
        },
        "action": {"kind": "categorical", "n": 4},
    }
    haulers = {
        "observation": {"sensors": {"kind": "continuous", "shape": [5]}},
        "action": {"kind": "continuous", "shape": [8, 18], "low": 0, "high": 1},
    }
    groups = {"scout": {"agents": 3, **scouts}, "hauler": {"agents": 4, **haulers}}
    env = {"library": "pettingzoo", "target": "toy_envs.Echo", "args": {"groups": groups}}
    env["groups"] = {"scouts": "scout_*", "haulers": "hauler_*"}
    config = {"agents": {"scouts": 3, "haulers": 4}, "env": env}
    plan = plan_of({**config, "specs": {"scouts": scouts, "haulers": haulers}}, *TINY)
    assert plan.specs("env")["scouts.observation.pixels"].shape == (2, 3, 3, 64, 64)
    assert plan.specs("env")["haulers.observation.sensors"].shape == (2, 4, 5)
    assert "CNN" in plan.learning["scouts"].networks["actor"].encoders["scouts.observation.pixels"]
    run_and_compare(plan)


@pytest.mark.trains
@pytest.mark.parametrize("seed", range(12))
def test_generated_configs_run_as_planned_and_planted_faults_are_refused(seed):
    assert refused(seed, accepted_and_run(seed, resumes=seed < 6, opponents=seed % 3 == 1))


@pytest.mark.parametrize("fault", FAULTS)
def test_each_kind_of_planted_fault_is_refused(fault):
    assert any(planted_and_refused(fault, Generator(seed).case()) for seed in range(50))


@pytest.mark.trains
@pytest.mark.parametrize("seed", [871, 892, 937])
def test_generated_configs_with_padded_actions_run_with_fixed_players(seed):
    assert "padding" in accepted_and_run(seed, resumes=False, opponents=True).parts
