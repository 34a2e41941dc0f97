"""Each code has a config that brings it, what the user is told, and a mended twin that passes."""

import pytest

import shapewright
import shapewright.preflight.checking
from experiments import box, checked, clock, discrete, echo, only, written
from shapewright import Fault
from shapewright.registry import all_codes

PICTURE = echo({"observation": box(64, 64, 3), "action": discrete(2)})
HATCH = "transforms=[{type:torchrl,target:SignTransform"

# code, file, the bad override, a part of the text, the mended override
FAULTS = [
    ("S101", None, "seed=[1", "a bracket is left open", "seed=1"),
    ("S102", None, "env.args.max_zombies=010", "starts with a zero", "env.args.max_zombies=10"),
    ("S103", None, "seed=range(10001)", "10,000 points", "seed=range(2)"),
    ("S104", None, "env=kas", "did you mean `kaz`?", "env=kaz"),
    ("S104", None, "+algorithm=mapo", "did you mean `mappo`?", "+algorithm=mappo"),
    (
        "S105",
        None,
        "transforms.1.dtype=float64",
        "a list of 1, with no item `1`",
        "transforms.0.dtype=float64",
    ),
    (
        "S106",
        None,
        "seed=${agents.archer}",
        "did you mean `agents.archers`?",
        "seed=${agents.archers}",
    ),
    (
        "S107",
        None,
        "algorithm.lr=interval(0,1)",
        "no points that can be listed",
        "algorithm.lr=0.1,1",
    ),
    ("S108", None, "collector.num_env=8", "did you mean `num_envs`?", "collector.num_envs=8"),
    ("S108", None, "+collector.num_env=8", "did you mean `num_envs`?", "+collector.num_envs=8"),
    ("S108", None, "algoritm=mappo", "did you mean `algorithm`?", "algorithm=mappo"),
    ("S108", None, "lr=0.1", "did you mean `algorithm.lr`?", "algorithm.lr=0.1"),
    ("S108", None, "dims.entitiy=22", "did you mean `entity`?", "dims.entity=22"),
    ("S108", None, "model.in_features=242", "has no key `in_features`", "model.hidden=[242]"),
    (
        "S109",
        None,
        "algorithm.gamma=9.9",
        "is 9.9, but should be at most 1",
        "algorithm.gamma=0.99",
    ),
    (
        "S109",
        None,
        "algorithm.share_parameters=7",
        "`true` or `false`",
        "algorithm.share_parameters=no",
    ),
    ("S109", None, "algorithm.epochs=true", "should not be `true`", "algorithm.epochs=1"),
    ("S109", None, "agents.archers=-1", "from 0 to", "agents.archers=1"),
    (
        "S109",
        None,
        "algorithm.critic=centralized",
        "did you mean `centralised`?",
        "algorithm.critic=centralised",
    ),
    (
        "S109",
        None,
        "transforms=[{type:clip,low:2,high:1}]",
        "`low` below `high`",
        "transforms=[{type:clip,low:1,high:2}]",
    ),
    (
        "S110",
        None,
        "transforms=[{type:cast}]",
        "needs `dtype`",
        "transforms=[{type:cast,dtype:float32}]",
    ),
    (
        "S111",
        None,
        "transforms=[{type:flaten}]",
        "did you mean `flatten`?",
        "transforms=[{type:flatten}]",
    ),
    ("S113", None, "agents.archer=1", "did you mean `archers`?", "agents.archers=1"),
    ("S113", None, "+agents.archer=1", "did you mean `archers`?", "+agents.archers=1"),
    ("S114", None, "agents.archers=0", "there are no agents", "agents={archers:0,knights:1}"),
    ("S115", None, "env.args.num_archers=3", "set `agents.archers=3` instead", "agents.archers=3"),
    (
        "S115",
        None,
        "env.args.max_zombie=3",
        "did you mean `max_zombies`?",
        "env.args.max_zombies=3",
    ),
    (
        "S116",
        None,
        "env.args.pad_observation=false",
        "do not account for",
        "env.args.max_cycles=50",
    ),
    (
        "S202",
        None,
        "transforms.0.keys=[archer.observation]",
        "did you mean `archers.observation`?",
        "transforms.0.keys=[archers]",
    ),
    (
        "S203",
        None,
        "transforms=[{type:flatten,axes:[entitiy]}]",
        "did you mean `entity`?",
        "transforms=[{type:flatten,axes:[entity]}]",
    ),
    (
        "S203",
        None,
        "transforms.0.dtype=int64",
        "cut off its fractions",
        "transforms.0.dtype=float64",
    ),
    (
        "S204",
        None,
        "buffer.transforms=[{type:permute,axes:[entity,batch]}]",
        "mix the batch axis",
        "buffer.transforms=[{type:permute,axes:[feature,entity]}]",
    ),
    (
        "S205",
        None,
        "env.args.obs_method=image",
        "no size for when `obs_method` is `image`",
        "env.args.obs_method=vector",
    ),
    (
        "S205",
        None,
        "dims.feature='2**99'",
        "not a formula of whole numbers",
        "dims.feature='2*6-1'",
    ),
    (
        "S206",
        None,
        "specs.archers.observation.shape=[agent,feature]",
        "is a batch axis",
        "specs.archers.observation.shape=[entity,feature]",
    ),
    (
        "S207",
        None,
        "specs.archers.observation={low:1,high:0}",
        "no value lies between",
        "specs.archers.observation={low:0,high:1}",
    ),
    (
        "S208",
        None,
        "specs.archers.action_mask={kind:binary,shape:[5]}",
        "an action of 6 classes",
        "specs.archers.action_mask={kind:binary,shape:[6]}",
    ),
    (
        "S209",
        None,
        "buffer.transforms=[{type:stack_frames,n:4}]",
        "move it to `transforms`",
        "transforms=[{type:stack_frames,n:4}]",
    ),
    ("S210", None, HATCH + "}]", "declare `output`", HATCH + ",output:{}}]"),
    (
        "S211",
        clock(),
        "specs.team.action.agent_sizes=[5]",
        "give one for each agent",
        "specs.team.action.agent_sizes=[5,3]",
    ),
    (
        "S301",
        clock(sections={"algorithm": {"critic": "centralised"}}),
        "buffer=agent_rows",
        "use `buffer.layout: [env, time]`",
        "buffer=team_rows",
    ),
    (
        "S301",
        "buffer: agent_rows",
        "algorithm=qmix",
        "qmix cannot learn from rows of one agent",
        "algorithm=iql",
    ),
    (
        "S301",
        "env: balance",
        "algorithm=qmix",
        "use `iddpg`, `maddpg`, `facmac`, `mat`, `ippo`, `mappo`, `happo`, `isac` or `masac`",
        "algorithm=masac",
    ),
    (
        "S301",
        "specs.archers.action: {kind: multi_categorical, nvec: [3, 4]}",
        "algorithm=iql",
        "iql cannot learn",
        "algorithm=ippo",
    ),
    ("S301", "env: connect_four", "algorithm=vdn", "these take turns", "algorithm=iql"),
    ("S301", "buffer: {n_step: 3}", "algorithm=mappo", "mappo is on-policy", "algorithm=isac"),
    (
        "S305",
        "env: simple_tag",
        "policies.adversary.type=random",
        "did you mean `adversaries`?",
        "policies.adversaries.type=random",
    ),
    ("S301", "model: gru", "buffer.sampler=uniform", "learns from sequences", "buffer.slice_len=8"),
    (
        "S301",
        "agents.knights: 1",
        "algorithm.groups.knights.type=sac",
        "another group's algorithm",
        "algorithm.groups.knights.lr=1",
    ),
    (
        "S108",
        None,
        "model.groups.archer.hidden=[8]",
        "did you mean `archers`?",
        "model.groups.archers.hidden=[8]",
    ),
    (
        "S109",
        None,
        "algorithm.groups.archers.gamma=2",
        "at most 1",
        "algorithm.groups.archers.gamma=1",
    ),
    (
        "S401",
        "buffer: {batch_size: 100}",
        "buffer.slice_len=8",
        "`96` or `104`",
        "buffer.slice_len=10",
    ),
    ("S402", None, "buffer.slice_len=33", "only 32 steps of each env", "buffer.slice_len=32"),
    (
        "S402",
        "algorithm: iql",
        "algorithm.warmup_frames=2e5",
        "leaves nothing",
        "algorithm.warmup_frames=2e4",
    ),
    (
        "S402",
        "algorithm: iql\nbuffer: {capacity: 4096}",
        "buffer.batch_size=5000",
        "larger than the buffer",
        "buffer.batch_size=4096",
    ),
    (
        "S404",
        "algorithm: iql\nbuffer: {capacity: 1e10}",
        "buffer.storage=memory",
        "this machine has",
        "buffer.storage=disk",
    ),
    ("S302", None, "model.type=cnn", "needs `height` and `width`", "model.type=auto"),
    (
        "S302",
        PICTURE,
        "model={type:mlp,hidden:[99999]}",
        "weights in one layer",
        "model={type:mlp,hidden:[99]}",
    ),
    ("S303", PICTURE, "model=auto", "12,288 flat numbers", "model=mlp"),
    (
        "S401",
        None,
        "collector={num_envs:7,frames_per_batch:200}",
        "`196` or `203`",
        "collector={num_envs:7,frames_per_batch:203}",
    ),
    ("S402", None, "buffer.batch_size=2049", "larger than a batch", "buffer.batch_size=2048"),
    ("S402", None, "buffer.capacity=100", "cannot hold one batch", "buffer.capacity=2048"),
    ("S403", "algorithm: iql", "buffer.alpha=0.9", "for the prioritized", "buffer.n_step=2"),
    ("S403", None, "buffer.capacity=4096", "only the newest 2048", "buffer.capacity=2048"),
    (
        "S404",
        None,
        "collector.frames_per_batch=16e9",
        "this machine has",
        "collector.frames_per_batch=16e3",
    ),
    (
        "S117",
        "defaults: [override /hydra/sweeper: optuna]",
        "eval.score=archers/entropy",
        "hydra.sweeper.direction",
        "eval.score=archers/return",
    ),
]


@pytest.mark.parametrize(
    ("code", "file", "bad", "text", "mended"), FAULTS, ids=[f[2] for f in FAULTS]
)
def test_one_cause_gives_one_message_and_the_mended_twin_passes(code, file, bad, text, mended):
    report = checked(file, bad)
    diagnostic = only(report)
    assert diagnostic.code == code
    assert text in str(Fault(diagnostic))
    assert report.ok == (all_codes()[code].severity == "warning")
    assert checked(file, mended).diagnostics == ()


def test_every_code_of_the_checker_has_a_fixture():
    elsewhere = {"S112", "S118", "S119", "S212", "S213", "S306", "S307", "S308"} | {
        code for code in all_codes() if code.startswith(("S5", "S6", "S7", "S8"))
    }
    assert {fault[0] for fault in FAULTS} == set(all_codes()) - elsewhere


def test_the_text_shows_the_line_the_sizes_and_the_fix(cli):
    file = written(
        """
        transforms:
          - {type: cast, dtype: float32}
          - {type: flatten, axes: [agent, entity, feature]}
        """,
        "solo.yaml",
    )
    assert cli("check", file, "agents.archers=1") == (
        1,
        """\
error[S204]: flatten would mix the agent axis of `archers.observation` with its features
  --> solo.yaml:3:28
   |
 3 |   - {type: flatten, axes: [agent, entity, feature]}
   |                            ^^^^^ here it is [env=64, agent=1, entity=22, feature=11]
   = note: agent=1 comes from the override `agents.archers=1`
   = help: use `axes: [entity, feature]`

1 config checked: 1 error
""",
    )


def test_a_typo_uneven_frames_and_a_wrong_layout_are_three_errors():
    report = checked(
        """
        defaults:
          - override /algorithm: qmix
        agents: {archer: 1}
        collector: {num_envs: 7, frames_per_batch: 200}
        buffer: {layout: [env, time, agent]}
        """
    )
    assert [(each.code, each.line) for each in report.diagnostics] == [
        ("S113", 3),
        ("S401", 4),
        ("S301", 5),
    ]


def test_independent_faults_come_in_one_go_each_at_its_line():
    report = checked(
        """
        agents: {archer: 1}
        collector: {num_envs: 7, frames_per_batch: 200}
        algorithm:
          gamma: 9.9
          epoch: 3
        transforms:
          - {type: flatten, axes: [time]}
        """
    )
    found = sorted((each.line, each.code) for each in report.diagnostics)
    assert found == [(1, "S113"), (2, "S401"), (4, "S109"), (5, "S108"), (7, "S204")]


@pytest.mark.parametrize("value", ["many", "3.5", "-3", "null"])
def test_a_bad_term_of_a_formula_is_reported_once_and_where_it_was_set(value):
    diagnostic = only(checked(f"env:\n  args: {{max_zombies: {value}}}\nagents: {{knights: 1}}"))
    assert (diagnostic.key, diagnostic.file, diagnostic.line) == (
        "env.args.max_zombies",
        "exp.yaml",
        2,
    )


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("seed: 1\nhydra: {run: {dirr: x}}", "dirr"),
        ("seed: 1\nalgorithm: mapo", "did you mean `mappo`?"),
        ("seed: 1\ndefaults: [{'': ippo}]", "defaults"),
        ("seed: 1\nspecs.state: {shape: {kind: binary, shape: [1]}}", "cannot be called `shape`"),
        ("seed: 1\nmodel: {hidden: [1e6, 1e6]}", "weights in one layer"),
    ],
)
def test_a_fault_is_at_its_line_whatever_else_is_overridden(content, text):
    diagnostic = only(checked(content, "logger=none"))
    assert (diagnostic.file, diagnostic.line) == ("exp.yaml", 2)
    assert text in f"{diagnostic.message} {diagnostic.help}"


def test_a_fault_in_a_preset_is_found_through_the_defaults_list():
    written("type: ppo\n\nlr: -1\n", "mine/algorithm/slow.yaml")
    file = written("defaults:\n  - override /algorithm: slow\n")
    diagnostic = only(shapewright.check(file, config_dir="mine"))
    assert (diagnostic.file, diagnostic.line) == ("mine/algorithm/slow.yaml", 3)


def test_a_value_from_the_command_line_has_no_file_or_line():
    diagnostic = only(checked("algorithm: {gamma: 0.5}", "algorithm.gamma=2"))
    assert (diagnostic.key, diagnostic.file, diagnostic.line) == ("algorithm.gamma", None, None)


@pytest.mark.trains
def test_a_buffer_beyond_this_machine_is_refused_by_run(cli):
    status, printed = cli("collector.frames_per_batch=16e9")
    assert status == 1
    assert "error[S404]" in printed


def test_a_value_from_the_environment_is_not_quoted(monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    for key in ("seed", "algorithm.type", "agents.archers", "dims.feature", "env.args.obs_method"):
        assert "hunter2" not in str(Fault(only(checked(None, f"{key}=${{oc.env:TOKEN}}"))))


@pytest.mark.parametrize(
    ("words", "replaced"),
    [
        ("env=rware env.id=rware:rware-tiny-4ag-v2", "`request_queue_size`"),
        ("env=lbf env.id=lbforaging:Foraging-10x10-3p-3f-v3 agents.agents=3", "of `max_num_food`"),
        ("env=frozen_lake env.id=FrozenLake8x8-v1", "of `map_name`"),
        ("env=frozen_lake env.id=FrozenLake8x8-v1 env.args.map_name=8x8", None),
        ("env=cartpole env.id=CartPole-v0 env.args.sutton_barto_reward=true", None),
    ],
)
def test_a_new_id_is_refused_beside_a_presets_arguments_which_would_replace_its_own(
    words, replaced
):
    errors = [d for d in checked(None, *words.split()).diagnostics if d.severity == "error"]
    assert [(d.code, replaced in d.message) for d in errors] == [("S115", True)] * bool(replaced)
