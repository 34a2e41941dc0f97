"""Frozen policies and `init`: what is taken from another run, and what is refused."""

import shutil
from pathlib import Path

import pytest
import torch

import shapewright
from experiments import (
    box,
    checked,
    contents,
    discrete,
    echo,
    in_a_new_process,
    only,
    two_groups,
    written,
)
from players import delayed, higher
from shapewright import Fault
from shapewright.backend import checkpoints

pytestmark = pytest.mark.trains
REMEMBERING = [{"type": "normalize"}, {"type": "stack_frames", "n": 2}]
LEARNING = ["collector={num_envs:8,frames_per_batch:240,total_frames:4800}", "algorithm.lr=0.01"]
SPECS = {"observation": box(3), "action": discrete(4)}
FROZEN = {"type": "frozen", "run": "old"}
STILL = "algorithm.lr=1e-12"


def run(config, name, *overrides):
    return shapewright.run(written(config), f"hydra.run.dir={name}", *overrides)


def state_of(name):
    return checkpoints.newest(Path(name, "checkpoints"), print)[1]["team"]


@pytest.mark.parametrize(
    "sections",
    [
        {"transforms": REMEMBERING},
        {"model": {"type": "gru"}, "transforms": REMEMBERING[:1], "buffer": {"slice_len": 3}},
    ],
)
def test_a_frozen_policy_brings_its_transforms_normalisers_and_memory(sections):
    # At a constant learning rate, the last update can spoil a perfect policy.
    annealed = "algorithm={gamma:0,lr:0.02,anneal_lr:true}"
    assert run(delayed(eval={"episodes": 20}, **sections), "old", *LEARNING, annealed).score == 2
    config = delayed(
        agents=3, policies={"agent_1": FROZEN}, transforms=[{"type": "scale", "factor": 9}]
    )
    config["agents"], config["specs"] = {"others": 3}, {"others": config["specs"]["team"]}
    result = run(config, "new", "policies.agent_1.group=team", "collector.total_frames=100")
    assert {each["others/fixed/return"] for each in result.metrics} == {2}
    assert result.final("others/return") < 1.5


@pytest.mark.usefixtures("without_figures")
def test_a_run_goes_on_after_the_other_folder_is_gone_and_after_it_has_moved(cli):
    run(echo(SPECS), "old")
    config = echo(
        SPECS,
        policies={"team_0": FROZEN},
        init={"run": "old"},
        eval={"policies": {"team_1": FROZEN}},
    )
    run(config, "new")
    shutil.rmtree("old")
    Path("new").rename("moved")
    assert len(shapewright.resume("moved", "collector.total_frames=20").metrics) == 2
    assert "eval/team/return" in shapewright.evaluate("moved")
    assert shapewright.check("moved").diagnostics == ()
    run(echo(SPECS, init={"run": "moved"}), "third")
    assert "2 runs of" in cli("report", ".")[1]


def test_a_copy_goes_before_a_run_that_has_changed_since():
    run(echo(SPECS), "old")
    run(echo(SPECS, policies={"team_0": FROZEN}), "new")
    shutil.rmtree("old")
    run(echo(SPECS | {"action": discrete(9)}), "old")
    assert len(shapewright.resume("new", "collector.total_frames=20").metrics) == 2


def test_the_same_text_in_another_section_names_the_run_that_is_there_now():
    run(echo(SPECS), "old")
    run(echo(SPECS, policies={"team_0": FROZEN}), "new")
    shutil.rmtree("old")
    with pytest.raises(Fault, match="no run at `old`"):
        shapewright.evaluate("new", "eval.policies.team_0={type:frozen,run:old}")


NETWORK = """
    import torch

    class Net(torch.nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            self.layer = torch.nn.Linear(1, outputs)

        def forward(self, seen):
            return self.layer(seen) + 9 * torch.eye(3)[{}]
"""


def test_a_frozen_policy_keeps_its_own_module_after_a_move_and_no_variable_is_stored(monkeypatch):
    model = {"type": "module", "target": "net.Net", "critic": {"type": "mlp"}}
    for name, action in (("first", 0), ("second", 2)):
        written(NETWORK.format(action), f"project/{name}/net.py")
    shapewright.run(
        written(higher(model=model), "project/first/exp.yaml"), "hydra.run.dir=project/first/run"
    )
    file = written(
        higher(model=model, policies={"left": FROZEN | {"run": "../first/run"}}),
        "project/second/exp.yaml",
    )
    shapewright.run(file, "hydra.run.dir=project/second/run")
    Path("project").rename("hidden")
    Path("hidden/first/run").rename("hidden/first/other")
    assert shapewright.evaluate("hidden/second/run")["eval/team/fixed/return"] == -2

    monkeypatch.setenv("PLACE", str(Path("hidden/first").absolute()))
    shapewright.run(
        "hidden/second/exp.yaml", "policies.left.run=${oc.env:PLACE}/other", "hydra.run.dir=new"
    )
    assert not [name for name, data in contents("new").items() if b"hidden/first" in data]
    assert shapewright.evaluate("new")["eval/team/fixed/return"] == -2

    shutil.rmtree("hidden/first")
    assert shapewright.evaluate("hidden/second/run")["eval/team/fixed/return"] == -2
    (code,) = filter(Path.is_dir, Path("hidden/second/run/borrowed").iterdir())
    shutil.rmtree(code)  # as in version 0.2, which kept none
    with pytest.raises(shapewright.Fault, match="module `net`, which is gone"):
        shapewright.evaluate("hidden/second/run")


def test_a_network_that_has_never_played_is_not_taken_in_silence():
    run(
        echo(SPECS, policies={"team_1": {"type": "random"}}),
        "old",
        "algorithm.share_parameters=false",
    )
    assert checked(echo(SPECS, policies={"team_0": FROZEN})).diagnostics == ()
    assert only(checked(echo(SPECS, policies={"team_1": FROZEN}))).code == "S306"
    found = only(checked(echo(SPECS, init={"run": "old"}), "algorithm.share_parameters=false"))
    assert (found.code, found.notes[0][:15]) == ("S307", "there, `team_1`")


@pytest.mark.parametrize(
    ("section", "verdict"),
    [
        ({"policies": {"team_0": FROZEN}}, ("S306", "error")),
        ({"init": {"run": "old"}}, ("S307", "warning")),
    ],
)
def test_other_wrappers_are_refused_for_a_frozen_policy_unless_allowed(section, verdict):
    run(echo(SPECS), "old", "env.wrappers=[{target:user_code.Forwarding}]")
    found = only(checked(echo(SPECS, **section)))
    assert (found.code, found.severity) == verdict
    assert "user_code.Forwarding" in found.notes[0]
    allowed = {"team_0": FROZEN | {"allow_other_wrappers": True}}
    assert checked(echo(SPECS, policies=allowed)).diagnostics == ()


def test_a_relative_path_is_found_beside_the_file_and_may_name_a_checkpoint():
    run(echo(SPECS), "study/old")
    for path in ("old", "old/checkpoints/000000010.pt"):
        file = written(echo(SPECS, init={"run": path}), "study/next.yaml")
        assert shapewright.check(file).diagnostics == ()
    found = only(checked(echo(SPECS, init={"run": "old"})))
    assert (found.code, found.key, found.message) == (
        "S507",
        "init.run",
        "there is no run at `old`",
    )


def test_the_checker_reads_the_other_run_without_torch():
    run(echo(SPECS), "old")
    written(echo(SPECS | {"action": discrete(5)}, policies={"team_0": FROZEN}))
    code = (
        "import shapewright, sys; print(shapewright.check('exp.yaml').ok, 'torch' in sys.modules)"
    )
    assert in_a_new_process("-c", code).stdout == "False False\n"


@pytest.mark.parametrize("section", [{"policies": {"team_0": FROZEN}}, {"init": {"run": "old"}}])
@pytest.mark.parametrize(
    ("before", "after", "there", "here"),
    [
        ({}, {"observation": box(4)}, "shape: [3]", "shape: [4]"),
        ({"observation": box(2, 3)}, {"observation": box(3, 2)}, "shape: [2, 3]", "shape: [3, 2]"),
        ({}, {"observation": {"pos": box(3)}}, "shape: [3]", "not declared"),
        ({}, {"action": discrete(5)}, "n: 4", "n: 5"),
        (
            {"action": box(1, low=0, high=1)},
            {"action": box(1, low=0, high=2)},
            "high: 1",
            "high: 2",
        ),
    ],
)
def test_specs_that_differ_are_both_shown_at_the_line(section, before, after, there, here):
    run(echo(SPECS | before), "old")
    found = only(checked(echo(SPECS | after, **section)))
    assert (found.code, found.file) == ("S306", "exp.yaml")
    assert "run: old" in Path("exp.yaml").read_text().splitlines()[found.line - 1]
    assert there in found.notes[0]
    assert here in found.notes[1]


@pytest.mark.parametrize(
    ("trained", "config", "text"),
    [
        (
            "seed=0",
            echo(
                SPECS | {"action_mask": {"kind": "binary", "shape": [4]}},
                policies={"team_0": FROZEN},
            ),
            "`team.action_mask` is not declared",
        ),
        (
            "algorithm.share_parameters=false",
            echo(SPECS, agents=3, policies={"team_0": FROZEN}),
            "each of 2 agents had a network; here there are 3",
        ),
        (
            "transforms=[{type:agent_id}]",
            echo(SPECS, agents=3, policies={"team_0": FROZEN}),
            "had an id",
        ),
        (
            "seed=0",
            two_groups(discrete(4), discrete(4), policies={"reds": FROZEN}),
            "set `group` to `team`",
        ),
        (
            "seed=0",
            two_groups(
                discrete(4),
                discrete(4),
                init={"run": "old", "groups": {"reds": "tem", "blues": None}},
            ),
            "no policy for `tem`",
        ),
        (
            "algorithm.share_parameters=false",
            echo(SPECS, init={"run": "old"}),
            "here all share one",
        ),
        ("model.hidden=[8]", echo(SPECS, init={"run": "old"}), "model.hidden: [8] -> not set"),
        ("model.activation=tanh", echo(SPECS, init={"run": "old"}), "model.activation: tanh"),
    ],
)
def test_another_misfit_is_refused_with_its_cause(trained, config, text):
    run(echo(SPECS), "old", trained)
    found = only(checked(config))
    assert found.code == "S306"
    assert text in str(Fault(found))


def test_init_warns_of_other_transforms_but_not_of_a_step_limit():
    run(echo(SPECS, transforms=[{"type": "scale", "factor": 0.1}]), "old")
    found = only(checked(echo(SPECS, init={"run": "old"})))
    assert (found.code, found.severity) == ("S307", "warning")
    assert "0.1" in found.notes[0]
    same = [{"type": "step_limit", "steps": 2}, {"factor": 0.1, "type": "scale"}]
    assert checked(echo(SPECS, init={"run": "old"}, transforms=same)).diagnostics == ()


def test_init_takes_weights_and_statistics_and_counts_frames_from_0(cli):
    run(delayed(transforms=REMEMBERING), "old", *LEARNING)
    limited = [{"type": "step_limit", "steps": 9}, *REMEMBERING]
    config = delayed(agents=6, transforms=limited, init={"run": "old"}, eval={"episodes": 9})
    status, printed = cli(written(config), "hydra.run.dir=new", STILL)
    assert status == 0
    assert "eval/team/return: 2.00" in printed
    told = Path("new/init.txt").read_text()
    assert told in printed
    assert "team: took `actor` and `critic`" in told
    assert "transforms.1: took the statistics of `team.observation`" in told
    old, new = state_of("old"), state_of("new")
    assert new["frames"] == 10
    torch.testing.assert_close(new["learners"]["team"]["critic"], old["learners"]["team"]["critic"])
    assert new["learners"]["team"]["optimiser"]["state"][0]["step"] == 4
    assert new["statistics"]["transforms.1"]["standardisers.0.count"] > 4800


def test_a_curriculum_keeps_an_entity_encoder_and_says_what_is_new():
    def config(agents, **sections):
        specs = {"observation": box({"entity": agents}, {"feature": 2}), "action": discrete(2)}
        return echo(
            specs | {"state": box(agents)},
            agents=agents,
            algorithm={"critic": "centralised"},
            transforms=[{"type": "normalize", "keys": ["state"]}],
            **sections,
        )

    run(config(3), "old")
    run(config(6, init={"run": "old"}), "new", STILL)
    told = Path("new/init.txt").read_text()
    assert "team: took `actor`; `critic` is new" in told
    assert "the statistics of `state` are new" in told
    torch.testing.assert_close(*(state_of(n)["learners"]["team"]["actor"] for n in ("new", "old")))


def test_ppo_starts_from_bc_with_a_new_critic_and_a_network_for_each_agent(cli):
    run(delayed(transforms=REMEMBERING), "expert", *LEARNING)
    assert cli("record", "expert", "--greedy", "--episodes", 50, "-o", "data.json")[0] == 0
    cloning = delayed(transforms=REMEMBERING, dataset={"path": "data.json", "updates": 200})
    run(cloning, "old", "algorithm=bc")
    Path("data.json").unlink()
    config = delayed(transforms=REMEMBERING, init={"run": "old"}, steps=60)
    result = run(config, "new", "algorithm.share_parameters=false")
    assert result.metrics[0]["team/return"] > 1.9
    assert "took `actor`; `critic` is new" in Path("new/init.txt").read_text()


def test_a_target_network_starts_as_the_policy_that_was_taken():
    run(echo(SPECS), "old", "algorithm=iql", "algorithm.updates=3")
    run(echo(SPECS, init={"run": "old"}), "new", "algorithm=qmix", "algorithm.updates=1", STILL)
    old, new = (state_of(name)["learners"]["team"]["networks"] for name in ("old", "new"))
    for key in (key for key in old if key.startswith("value_")):
        torch.testing.assert_close(new[f"target_local_{key}"], old[key])


def test_a_module_of_the_users_is_warned_of_and_refused_if_its_weights_differ():
    model = {"type": "module", "target": "user_modules.Flat"}
    run(echo(SPECS, model=model), "old")
    config = echo(SPECS | {"observation": box(4)}, model=model, init={"run": "old"})
    with pytest.warns(UserWarning, match="S307"), pytest.raises(Fault, match="other shapes"):
        run(config, "new")


def test_a_resumed_run_does_not_start_from_init_again():
    run(echo(SPECS), "old")
    run(echo(SPECS, init={"run": "old"}), "new", "algorithm.lr=0.1")
    Path("new/init.txt").unlink()
    shapewright.resume("new", "collector.total_frames=20")
    assert not Path("new/init.txt").exists()
    with pytest.raises(Fault, match="another Plan"):
        shapewright.resume("new", "collector.total_frames=30", "policies.team_0.type=random")
