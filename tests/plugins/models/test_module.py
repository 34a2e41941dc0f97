"""A user's module trains with every algorithm, and comes back with `resume` and `load`."""

import re
import shutil
from pathlib import Path

import pytest
import torch

import shapewright
import user_modules
from datasets import recorded
from experiments import (
    box,
    checked,
    discrete,
    echo,
    only,
    plan_of,
    run_and_compare,
    training,
    written,
)
from shapewright.learning.modules import build_network

CHOICES, NUMBERS = discrete(3), box(2, low=-1, high=1)
ALGORITHMS = {
    **dict.fromkeys(["ippo", "mappo", "happo", "iql", "vdn", "qmix", "isac", "bc", "cql"], CHOICES),
    **dict.fromkeys(["iddpg", "maddpg", "masac", "crr"], NUMBERS),
}


def module(name, **options):
    return {"type": "module", "target": f"user_modules.{name}", **options}


def with_model(model, action=CHOICES, **sections):
    specs = {"observation": {"seen": box(3), "index": discrete(4)}, "action": action}
    config = echo(specs, agents=3, envs=3, steps=3, model=model, **sections)
    config["env"]["args"]["dies"] = {"1": 1}
    return config


@pytest.mark.trains
@pytest.mark.parametrize(
    "model",
    [
        module("BatchNormed"),
        module("Attending", scope="team"),
        {"type": "attention"},
        {"type": "gnn"},
    ],
    ids=["agent", "team", "attention", "gnn"],
)
@pytest.mark.parametrize("name", ALGORITHMS)
def test_it_trains_with_every_algorithm(name, model):
    config = with_model(model, ALGORITHMS[name])
    if name in ("bc", "cql", "crr"):
        recorded(config, 2)
        config["dataset"] = {"path": "data.json", "updates": 2}
    few = ["algorithm.updates=2"] * ("ppo" not in name and "dataset" not in config)
    few += ["algorithm.epochs=2"] * ("ppo" in name)
    _, (metrics,) = run_and_compare(plan_of(config, f"algorithm={name}", *few))
    assert any(name.startswith("team/loss_") for name in metrics)


def test_it_is_told_each_inputs_name_and_shape():
    observation = {
        "board": discrete(3, shape=[2, 2]),
        "pair": {"kind": "multi_categorical", "nvec": [2, 3]},
        "clock": box(),
    }
    config = echo(
        {"observation": observation, "action": NUMBERS, "state": box(6)}, model=module("Flat")
    )
    networks = plan_of(config, "algorithm=maddpg").learning["team"].networks
    own = {"observation.board": (2, 2, 3), "observation.pair": (5,), "observation.clock": (1,)}
    assert build_network(networks["actor"], 2).module.inputs == own
    assert build_network(networks["critic"], 2).module.inputs == own | {
        "state": (6,),
        "action": (2,),
        "other_actions": (2, 2),
    }


def test_a_team_critic_is_not_given_its_team_twice():
    plan = plan_of(with_model({"critic": module("DeepSet", scope="team")}), "algorithm=mappo")
    actor, critic = plan.learning["team"].networks.values()
    assert (actor.scope, critic.scope, list(critic.inputs)) == ("agent", "team", list(actor.inputs))


@pytest.mark.trains
def test_a_module_that_changes_its_inputs_leaves_the_batch_as_it_was():
    def seen(name):
        with training(with_model(module(name)), "collector.frames_per_batch=3") as run:
            return run.source.collector.collect()["team", "observation", "seen"]

    assert torch.equal(seen("InPlace"), seen("Flat"))


@pytest.mark.trains
def test_dropout_acts_only_in_updates():
    with training(with_model(module("Dropping")), "algorithm=iql") as run:
        network, batch = run.learners["team"].q, run.source.collector.collect()
        assert not torch.equal(network.outputs(batch), network.outputs(batch))
        with torch.no_grad():
            assert torch.equal(network.outputs(batch), network.outputs(batch))


@pytest.mark.trains
@pytest.mark.parametrize("name", ["iql", "qmix", "maddpg", "masac", "isac", "crr"])
def test_one_update_has_one_pass_in_training_mode_for_each_network_and_none_for_targets(name):
    config = with_model(module("CountingModes"), ALGORITHMS[name])
    if name == "crr":
        recorded(config, 2)
        config["dataset"] = {"path": "data.json", "updates": 1}
    one_update = [] if name == "crr" else ["algorithm.updates=1"]
    with training(config, f"algorithm={name}", "algorithm.tau=0.25", *one_update) as run:
        next(run.train())
        weights = run.learners["team"].state_dict()["networks"]
    counts = {key: count for key, count in weights.items() if key.endswith(".trained")}
    assert len(counts) >= 2
    for key, count in counts.items():  # a target has only followed its network's count
        assert (count == (0.25 if key.startswith("target_") else 1)).all(), key


@pytest.mark.trains
@pytest.mark.parametrize("words", ["ippo", "ippo algorithm.share_trunk=true", "happo"])
def test_ppos_ratio_is_1_while_no_weight_moves_and_batch_norm_still_follows_the_data(words):
    overrides = [*f"algorithm={words}".split(), "algorithm.lr=1e-30", "collector.total_frames=18"]
    with training(with_model(module("CountingModes")), *overrides) as run:
        for metrics in run.train():
            assert metrics["team/kl"] == pytest.approx(0, abs=1e-7)
        norm = run.learners["team"].actor.copies[0].module.norm
    assert (norm.num_batches_tracked, norm.momentum) == (2, None)
    assert norm.running_mean.all()


@pytest.mark.trains
def test_an_agent_with_no_row_in_a_minibatch_is_passed_over():
    overrides = ["buffer=agent_rows", "buffer.batch_size=1", "algorithm.share_parameters=false"]
    run_and_compare(plan_of(with_model(module("BatchNormed")), *overrides))


@pytest.mark.trains
def test_code_beside_the_file_is_found_by_workers_resume_and_load_after_a_move(monkeypatch):
    monkeypatch.setenv("WIDTH", "137")
    code = "from user_modules import Flat\nfrom user_code import Doubled\n"
    code += "from user_learners import DecayingPpoLearner as Mine\n"
    written(code, "paper/idea.py")
    model = {
        "type": "module",
        "target": "idea.Flat",
        "args": {"width": "${oc.decode:${oc.env:WIDTH}}"},
    }
    config = with_model(model, algorithm={"learner": "idea.Mine"})
    config["env"]["wrappers"] = [{"target": "idea.Doubled"}]
    shapewright.run(
        written(config, "paper/e.yaml"), "hydra.run.dir=paper/run", "collector.workers=1"
    )
    assert not re.search(r"\b137\b", Path("paper/run/plan.json").read_text())
    shutil.move("paper", "moved")
    assert len(shapewright.resume("moved/run", "collector.total_frames=18").metrics) == 2
    network = shapewright.load("moved/run").network()
    assert (type(network), network.first.out_features) == (user_modules.Flat, 137)
    with pytest.raises(shapewright.Fault, match="another Plan"):
        shapewright.resume("moved/run", "collector.total_frames=27", "model.target=idea.Other")


@pytest.mark.trains
def test_a_launchers_jobs_find_it(cli):
    written("from user_modules import Flat\n", "paper/idea.py")
    file = written(with_model({"type": "module", "target": "idea.Flat"}), "paper/e.yaml")
    status, output = cli(
        "-m", file, "model.args.width=2,3", "hydra/launcher=joblib", "hydra.sweep.dir=s"
    )
    assert status == 0, output
    assert [shapewright.load(f"s/{job}").network().first.out_features for job in (0, 1)] == [2, 3]


def test_a_critic_starts_from_the_policys_model_unless_it_names_another():
    def recipes(model, *overrides):
        networks = plan_of(with_model(model), *overrides).learning["team"].networks
        return [each.recipe for each in networks.values()]

    actor, critic = recipes({"hidden": [5], "activation": "elu", "critic": {"hidden": [7]}})
    assert (actor["widths"][1], critic["widths"][1], critic["activation"]) == (5, 7, "elu")
    own = module("Flat", args={"width": 2}, critic=module("Normed"))
    assert [each["args"] for each in recipes(own)] == [{"width": 2}, {}]
    assert recipes(own, "model.type=mlp")[1]["target"] == "user_modules.Normed"
    assert len(recipes({"critic": {"type": "mlp"}}, "algorithm.share_trunk=true")) == 2


@pytest.mark.parametrize(
    ("overrides", "code", "key"),
    [
        (["model.type=module"], "S110", "model.target"),
        (["model={type:module,target:net.py}"], "S109", "model.target"),
        (["model={type:module,target:a.B,scope:all}"], "S109", "model.scope"),
        (["model.critic.hiden=[1]"], "S108", "model.critic.hiden"),
        (["model.critic.type=cnn"], "S302", "model.critic.type"),
        (["model.critic.type=gru"], "S403", "model.critic.type"),
        (["model.critic.type=mlp", "algorithm=iql"], "S403", "model.critic"),
        (["model.groups.team.critic.type=nothing"], "S111", "model.groups.team.critic.type"),
    ],
)
def test_a_mistake_is_found_at_its_key(overrides, code, key):
    found = only(checked(with_model({}), *overrides))
    assert (found.code, found.key) == (code, key)


def test_arguments_are_only_data():
    args = {"layer": {"_target_": "os.abort"}, "type": "a", "sizes": {1: 2}}
    written("def keep(inputs, outputs, **args):\n    raise ValueError(args)\n", "keeping.py")
    config = with_model({"type": "module", "target": "keeping.keep", "args": args})
    message = only(shapewright.check(config, "model.args.type=b", build=True)).message
    assert str(args | {"type": "b"}) in message
