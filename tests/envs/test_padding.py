"""Agents of unlike sizes in one group: what is checked, what is stored, and what is learnt."""

import numpy as np
import pytest
import torch

import shapewright
from datasets import frames_of, offline
from experiments import box, checked, discrete, echo, first_batch, only, plan_of, training, written
from shapewright import Fault
from shapewright.envs.placement import action_specs
from shapewright.shapes import Spec
from toy_envs import Echo

SEES = box(3, low=1, high=2, agent_sizes=[1, 3])
CHOICE = discrete(4, agent_sizes=[4, 2])
NUMBERS = box(3, low=10, high=20, agent_sizes=[3, 1])


def padded(action, **options):
    return echo({"observation": box(3, agent_sizes=[1, 3]), "action": action}, **options)


@pytest.mark.parametrize(
    ("override", "text"),
    [
        ("specs.team.action.agent_sizes=[4]", "has 1 entries, but `team` has agent=2"),
        ("specs.team.action.agent_sizes=[3,2]", "greatest of `agent_sizes` is 3"),
        ("specs.team.observation.agent_sizes=[1,4]", "greatest of `agent_sizes` is 4"),
        ("specs.team.observation.shape=[]", "a single number, which cannot be padded"),
        ("specs.team.action.shape=[2]", "several indices, which cannot be padded"),
        ("specs.team.action={kind:continuous,shape:[2,4],agent_sizes:[4,2]}", "has one axis"),
        ("specs.team.action.agent_sizes=[4,0]", "0"),
        ("specs.state={kind:continuous,shape:[2],agent_sizes:[1,2]}", "only an agent's own spec"),
    ],
)
def test_sizes_that_do_not_fit_are_refused(override, text):
    diagnostic = only(checked(padded(CHOICE), override))
    assert "agent_sizes" in diagnostic.key
    assert text in diagnostic.message


def test_a_batched_library_is_not_padded():
    report = checked(None, "env=navigation", "specs.agents.action.agent_sizes=[2,2,1]")
    assert only(report).message == "vmas envs are not padded"


@pytest.mark.trains
def test_unlike_agents_are_told_how_to_pad_and_wrong_sizes_name_the_agent():
    config = padded(CHOICE)
    config["specs"]["team"]["action"] = discrete(4)
    with pytest.raises(Fault) as raised:
        first_batch(config)
    assert "or pad `action`, with `agent_sizes: [4, 2]`" in only(raised.value).help
    with pytest.raises(Fault, match="for `team_0`, but its space is"):
        first_batch(padded(CHOICE), "specs.team.observation.agent_sizes=[3,1]")


@pytest.mark.trains
@pytest.mark.parametrize("workers", [0, 2])
def test_padding_is_zero_and_a_missing_class_is_never_chosen(workers):
    own = first_batch(padded(CHOICE, steps=30), f"collector.workers={workers}")["team"]
    assert (own["observation"] != 0).all(0).all(0).tolist() == [[True, False, False], [True] * 3]
    assert not own["observation"][..., 0, 1:].any()
    assert own["action_mask"].flatten(0, 1).unique(dim=0).int().tolist() == [
        [[1, 1, 1, 1], [1, 1, 0, 0]]
    ]
    assert own["action"].amax((0, 1)).tolist() == [3, 1]


@pytest.mark.trains
def test_where_zero_is_ruled_out_the_padding_is_the_nearest_value():
    own = first_batch(echo({"observation": SEES, "action": NUMBERS}))["team"]
    assert own["observation"][..., 0, 1:].unique().tolist() == [1]
    assert own["action"][..., 1, 1:].unique().tolist() == [15]


@pytest.mark.trains
@pytest.mark.parametrize("name", ["ippo", "happo", "iddpg", "maddpg", "isac", "masac"])
def test_no_loss_reads_the_padding_of_an_action(name):
    replay = ["algorithm.updates=1"] * ("ppo" not in name)
    with training(
        padded(NUMBERS), f"algorithm={name}", *replay, "algorithm.share_parameters=false"
    ) as run:
        list(run.train())
        learner, (sample,) = run.learners["team"], run.source.samplers["team"].samples(1)
        head = learner.actor.copies[1].trunk[-1]

        def losses():
            torch.manual_seed(0)
            if replay:
                return {k: v.item() for k, v in learner.assess(sample).items()}
            found = learner.losses(sample, learner.context.loss_weights(sample))
            return {k: v.item() for k, v in found.items()}

        before = losses()
        with torch.no_grad():
            head.bias.view(-1, 3)[:, 1:] += 0.7
        for key in {"action", "raw_action"} & set(sample["team"].keys()):
            sample["team", key][:, 1, 1:] += 0.5
        assert losses() == before
        with torch.no_grad():
            head.bias[0] += 0.7
        assert losses() != before


@pytest.mark.trains
def test_sacs_target_entropy_counts_an_agents_own_numbers():
    with training(padded(NUMBERS), "algorithm=isac", "algorithm.updates=1") as run:
        list(run.train())
        (sample,) = run.source.samplers["team"].samples(1)
        assert run.learners["team"]._target_entropy(sample).unique(dim=0).tolist() == [[-3, -1]]


@pytest.mark.trains
@pytest.mark.parametrize(
    ("name", "action"),
    [("ippo", NUMBERS), ("masac", NUMBERS), ("maddpg", NUMBERS), ("qmix", CHOICE)],
)
def test_it_learns_to_answer_a_cue(name, action):
    config = echo({"observation": discrete(2), "action": action}, envs=4, steps=16)
    config["env"]["target"] = "toy_envs.Signal"
    tuning = ["algorithm.lr=5e-3", "buffer.batch_size=64", "eval.episodes=40"]
    tuning += ["algorithm.updates=30", "collector.total_frames=384"] * (name != "ippo")
    tuning += ["collector.total_frames=1280"] * (name == "ippo")
    tuning += ["algorithm.temperature=0.01"] * (name == "masac")
    with training(config, f"algorithm={name}", *tuning) as run:
        assert list(run.train())[-1]["eval/team/return"] > 0.9


@pytest.mark.trains
def test_a_script_and_a_loaded_policy_meet_each_agent_in_its_own_form():
    written(
        """
        import numpy as np

        def play(observation, action_mask):
            assert (observation.shape, action_mask) == ((3,), None)
            return np.array([12.0], np.float32)
        """,
        "padded_script.py",
    )
    config = padded(NUMBERS)
    script = "policies.team_1={type:scripted,target:padded_script.play}"
    shapewright.run(written(config), script, "hydra.run.dir=run")
    env = Echo(**config["env"]["args"])
    observations, infos = env.reset(seed=0)
    actions = shapewright.load("run").start(env)(observations, infos)
    assert (actions["team_0"].shape, actions["team_1"].tolist()) == ((3,), [12])


MASKED = {"observation": box(1), "action": CHOICE, "action_mask": {"kind": "binary", "shape": [4]}}


def with_masks(monkeypatch, change):
    observe = Echo.observe
    monkeypatch.setattr(Echo, "observe", lambda env, agent: change(env, observe(env, agent)))


@pytest.mark.trains
def test_an_empty_mask_allows_an_agent_only_its_own_classes(monkeypatch):
    with_masks(
        monkeypatch, lambda env, seen: seen | {"action_mask": seen["action_mask"] * (env.t < 3)}
    )
    config = echo(MASKED, steps=3)
    config["env"]["args"]["ending"] = "truncated"
    last = first_batch(config)["next", "team", "action_mask"][0, -1]
    assert last.tolist() == [[1, 1, 1, 1], [1, 1, 0, 0]]


@pytest.mark.trains
def test_padding_hides_neither_a_missing_mask_nor_an_undeclared_one(monkeypatch):
    with pytest.raises(Fault, match="an `action_mask`, which is not declared"):
        first_batch(echo(MASKED), "~specs.team.action_mask")
    with_masks(monkeypatch, lambda env, seen: seen["observation"] if env.t else seen)
    with pytest.raises(Fault, match="no legal action, or no `action_mask`"):
        first_batch(echo(MASKED))


@pytest.mark.trains
def test_a_normaliser_leaves_the_padding_out():
    config = echo({"observation": SEES, "action": CHOICE}, steps=300)
    seen = first_batch(config, "transforms=[{type:normalize}]")["team", "observation"][:, 50:]
    assert not seen[..., 0, 1:].any()
    assert seen[..., 1, 1:].mean().item() == pytest.approx(0, abs=0.15)
    assert seen[..., 1, 1:].std().item() == pytest.approx(1, abs=0.15)


def test_a_layer_norm_spares_an_input_of_which_one_agent_has_too_little():
    assert only(checked(padded(CHOICE), "model.layer_norm=inputs")).code == "S302"


@pytest.mark.trains
def test_a_policy_does_not_fit_agents_of_other_sizes():
    shapewright.run(written(padded(CHOICE)), "hydra.run.dir=run")
    swapped = padded(discrete(4, agent_sizes=[2, 4]))
    for borrowing in ("policies.team={type:frozen,run:run}", "init.run=run"):
        assert "S306" in [each.code for each in checked(swapped, borrowing).diagnostics]


def recorded_by_hand(**changes):
    own = {"obs": [[5, 0, 0], [1, 2, 3]], "actions": [3, 1], "agent_index": [0, 1]}
    np.savez("data.npz", **own | changes, eps_id=[0, 0], t=[0, 0])
    specs = {"observation": box(3, agent_sizes=[1, 3]), "action": CHOICE}
    return offline(specs, agents={"team": 2}, path="data.npz")


def test_a_dataset_needs_no_column_for_the_mask_of_its_padding():
    frames = frames_of(recorded_by_hand())
    for key in ("team.action_mask", "next.team.action_mask"):
        assert frames[key].tolist() == [[[1, 1, 1, 1], [1, 1, 0, 0]]]


@pytest.mark.parametrize("changes", [{"actions": [1, 3]}, {"obs": [[1, 2, 3], [5, 0, 0]]}])
def test_a_dataset_that_fills_the_padding_is_refused(changes):
    assert "values beyond its agent's size" in only(checked(recorded_by_hand(**changes))).message


def unlike_dials(low, high, **options):
    """`team_0` has two dials from -1 to 1, and `team_1` has one from 2 to 6."""
    action = box(2, low=low, high=high, agent_sizes=[2, 1])
    config = echo({"observation": box(1), "action": action}, steps=200, **options)
    config["env"]["target"] = "toy_envs.Dials"
    return config


@pytest.mark.trains
@pytest.mark.parametrize(
    ("low", "high", "player"),
    [(-1, 6, "seed=0"), (-1, 1, "seed=0"), (-np.inf, np.inf, "seed=0"), (-9, 9, "algorithm=isac")],
)
def test_each_agent_acts_between_its_own_bounds(low, high, player):
    with training(unlike_dials(low, high), player) as run:
        actions = run.source.collector.collect()["team", "action"][..., 0]
        sent = run.source.collector.env.simulators[0]._inner.env.sent
    assert actions.amin((0, 1)).tolist() == pytest.approx([-1, 2], abs=0.3)
    assert actions.amax((0, 1)).tolist() == pytest.approx([1, 6], abs=0.3)
    assert actions.mean((0, 1)).tolist() == pytest.approx([0, 4], abs=0.3)
    assert sent["team_1"].item() == actions[0, -1, 1].item()


def test_a_bound_inside_every_agents_range_stays():
    action = action_specs(plan_of(padded(NUMBERS), "specs.team.action.high=12"))["team"]
    assert (type(action), action.low, action.high) == (Spec, 10, 12)


@pytest.mark.trains
@pytest.mark.parametrize(
    ("overrides", "text"),
    [
        (["env.action_bounds=declared"], "but its space is"),
        (["algorithm=isac", "buffer.layout=[env,time,agent]"], "different action bounds"),
    ],
)
def test_one_scale_is_never_used_for_agents_with_different_bounds(overrides, text):
    with pytest.raises(Fault, match=text):
        first_batch(unlike_dials(-1, 6), *overrides)
