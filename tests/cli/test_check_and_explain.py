import json
import runpy
from contextlib import redirect_stdout
from io import StringIO

import jsonschema
import pytest

import shapewright
from experiments import ROOT, in_a_new_process, only, written
from shapewright.cli import main
from shapewright.config.document import read_document
from shapewright.config.source import tuned_presets
from shapewright.registry import all_codes

HEAVY = {"torch", "torchrl", "tensordict", "numpy", "pettingzoo", "gymnasium", "pygame", "wandb"}


@pytest.mark.parametrize(
    "words",
    [
        pytest.param(["check", "--all"], marks=pytest.mark.slow),
        ["explain"],
        ["explain", "--format", "json"],
        ["explain", "S502"],
        ["agents.archer=1"],
    ],
    ids=" ".join,
)
def test_it_imports_nothing_heavy(words):
    done = in_a_new_process("-X", "importtime", ROOT / "run.py", *words)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == (words == ["agents.archer=1"])
    assert "shapewright.checker" in imported
    assert imported & HEAVY == ({"numpy"} if "--all" in words else set())  # for a preset's dataset


def test_check_as_json(cli):
    file = written("seed: 1\nalgorithm: {gamma: 9.9}\n")
    status, printed = cli("check", file, "--format", "json", "buffer.capacity=4096")
    report = json.loads(printed)
    assert (status, report["configs"]) == (1, 1)
    assert [
        [d[k] for k in ("code", "severity", "key", "file", "line")] for d in report["diagnostics"]
    ] == [
        ["S109", "error", "algorithm.gamma", "exp.yaml", 2],
        ["S403", "warning", "buffer.capacity", None, None],
    ]


def test_only_strict_fails_on_a_warning(cli):
    assert [cli("check", "buffer.capacity=4096", *flag)[0] for flag in ([], ["--strict"])] == [0, 1]


def test_an_annotation_is_one_line_whatever_the_config_holds(cli):
    file = written('"100%\\n::error::forged\\e[2J": 1\n', "a,b:c.yaml")
    status, printed = cli("check", file, "--format", "github")
    annotation, summary = printed.splitlines()
    assert status == 1
    assert annotation.startswith("::error file=a%2Cb%3Ac.yaml,line=1,col=1,title=S108::")
    assert "100%25\\n::error::forged\\x1b[2J" in annotation
    assert summary == "1 config checked: 1 error"


def test_users_text_is_not_read_as_markup(cli):
    assert "`[/bold] :smile:`" in cli("check", written('"[/bold] :smile:": 1'))[1]


def test_a_folder_is_checked_file_by_file_and_presets_as_presets(cli):
    written("seed: 1", "study/good.yaml")
    written("seed: -1", "study/deep/bad.yml")
    written("type: mlp", "study/model/plain.yaml")
    written("agents: {archers: 1}", "study/model/an_experiment.yaml")
    written("nonsense: 1", "study/.hydra/config.yaml")
    status, printed = cli("check", "study", "agents.archers=1,2", "--format", "json")
    report = json.loads(printed)
    assert (status, report["configs"]) == (1, 8)
    assert [each["file"] for each in report["diagnostics"]] == ["study/deep/bad.yml"]


@pytest.mark.slow
def test_the_shipped_configs_pass_as_files_too(cli):
    assert cli("check", "--strict", ROOT / "conf")[0] == 0


def test_explain_as_json(cli):
    status, printed = cli(
        "explain", "agents.archers=1", "buffer.transforms=[{type:flatten}]", "--format=json"
    )
    stages = {stage["name"]: stage["keys"] for stage in json.loads(printed)["stages"]}
    assert status == 0
    order = "env transforms.0 policy collector buffer buffer.transforms.0 sample loss"
    assert list(stages) == order.split()
    assert stages["env"]["archers.observation"] == {
        "axes": ["env", "agent", "entity", "feature"],
        "shape": [64, 1, 22, 11],
        "batch_axes": 2,
        "dtype": "float64",
        "kind": "continuous",
    }
    assert stages["sample"]["archers.observation"]["shape"] == [256, 1, 242]


def test_explain_sets_batch_axes_apart_and_says_what_changed(cli):
    printed = cli("explain", "agents.archers=1", "buffer.transforms=[{type:flatten}]")[1]
    printed = [" ".join(line.split()) for line in printed.splitlines()]
    shape = "[env=64, agent=1 | entity=22, feature=11]"
    assert f"archers.observation {shape} float32 continuous was float64" in printed
    assert (
        "state [batch=256 | entity_feature=210] float32 continuous was [entity=21, feature=10]"
        in printed
    )
    assert "archers actor: 242 inputs, 7 outputs" in printed
    assert "3.7 MiB in all, and an observation per episode" in printed


def test_explain_tells_of_every_code(cli):
    for code in all_codes().values():
        status, printed = cli("explain", code.id.lower())
        assert status == 0
        assert code.explanation in " ".join(printed.split())


def test_the_generated_docs_are_current():
    for name, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert (ROOT / "docs" / name).read_text() == text, "run `python docs/generate.py`"


@pytest.fixture(scope="module")
def editor():
    with redirect_stdout(StringIO()) as printed:
        main(["schema"])
    schema = json.loads(printed.getvalue())
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def test_the_schema_accepts_the_shipped_overlays(editor):
    files = [f for group in ("env", "experiment") for f in (ROOT / "conf" / group).glob("*.yaml")]
    for file in [ROOT / "conf/config.yaml", *files]:
        editor.validate(read_document(file).values)
    for file in (ROOT / "conf/tuned").glob("*.yaml"):
        for preset in tuned_presets(file).values():
            editor.validate(preset.values)


@pytest.mark.parametrize(
    "config",
    [
        {"colector": {}},
        {"collector": {"num_envs": 0}},
        {"algorithm": {"type": "ppo", "gama": 1}},
        {"transforms": [{"type": "cast", "axes": ["row"]}]},
        {"specs": {"team": {"observation": {"pixels": {"kind": "box"}}}}},
        {"env": {"library": "gym"}},
    ],
)
def test_the_schema_refuses_typos(editor, config):
    assert not editor.is_valid(config)


@pytest.fixture
def repository():
    """A user's repository. Returns the files that pre-commit would pass."""
    files = {
        "conf/algorithm/slow.yaml": "type: ppo\nlr: 1e-5",
        "conf/algorithm/ppo/slower.yaml": "type: ppo\nlr: 1e-6",
        "conf/collector/small.yaml": "num_envs: 4",
        "conf/env/castle/solo.yaml": "defaults: [/env/kaz@_global_, _self_]\nagents: {archers: 1}",
        "conf/tuned/castle/solo.yaml": "algorithms: {slow: {seed: 5}}",
        "conf/experiment/paper/first.yaml": "env: castle/solo\nalgorithm: slow",
        "conf/hydra/launcher/cluster.yaml": "defaults: [submitit_slurm]\npartition: long",
        "conf/hydra/sweeper/sampler/mine.yaml": "defaults: [tpe]\nseed: 1",
        "experiments/deep/a.yaml": "defaults: [override /hydra/launcher: cluster]\nalgorithm: slow",
    }
    return [written(text, name) for name, text in files.items()]


def test_the_hook_finds_a_users_presets_and_passes_over_hydras_groups(cli, repository):
    status, printed = cli("check", "--strict", *repository)
    assert status == 0, printed
    assert "7 configs checked" in printed
    assert "checked with `--config-dir conf`" in printed
    assert cli("check", "conf/hydra/launcher/cluster.yaml") == (0, "0 configs checked: no faults\n")
    assert shapewright.check("conf/experiment/paper/first.yaml").plan.seed == 5


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("conf/algorithm/ppo/bad.yaml", "type: ppo\nlr: -1"),
        ("conf/collector/bad.yaml", "workers: 0\nnum_envs: -1"),
        ("conf/tuned/castle/solo.yaml", "algorithms:\n  slow: {seed: -1}"),
        ("experiments/bad.yaml", "algorithm: ppo/slower\nseed: -1"),
    ],
)
def test_the_hook_reports_a_fault_in_any_of_them_at_its_line(repository, name, text):
    diagnostic = only(shapewright.check(written(text, name)))
    assert (diagnostic.code, diagnostic.file, diagnostic.line) == ("S109", name, 2)


def test_an_experiment_called_config_beside_its_dataset_is_no_primary_config():
    written("{}", "study/dataset/steps.json")
    assert shapewright.check(written("seed: 3", "study/config.yaml")).plan.seed == 3


def test_another_apps_conf_is_left_alone():
    written("defaults: [model: resnet]", "conf/config.yaml")
    written("depth: 50", "conf/model/resnet.yaml")
    assert shapewright.check(written("seed: 3", "experiments/a.yaml")).plan.seed == 3
