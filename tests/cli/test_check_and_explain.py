import json
import runpy

import jsonschema
import pytest

from experiments import ROOT, in_a_new_process, written
from shapewright.config.document import read_document
from shapewright.config.tuning import tuned_presets
from shapewright.registry import all_codes

HEAVY = {"torch", "torchrl", "tensordict", "numpy", "pettingzoo", "gymnasium", "pygame", "wandb"}


@pytest.mark.parametrize(
    "words",
    [
        ["check", "--all"],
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
        "shape": [16, 1, 22, 11],
        "batch_axes": 2,
        "dtype": "float64",
        "kind": "continuous",
    }
    assert stages["sample"]["archers.observation"]["shape"] == [256, 1, 242]


def test_explain_sets_batch_axes_apart_and_says_what_changed(cli):
    printed = cli("explain", "agents.archers=1", "buffer.transforms=[{type:flatten}]")[1]
    printed = [" ".join(line.split()) for line in printed.splitlines()]
    shape = "[env=16, agent=1 | entity=22, feature=11]"
    assert f"archers.observation {shape} float32 continuous was float64" in printed
    assert (
        "state [batch=256 | entity_feature=210] float32 continuous was [entity=21, feature=10]"
        in printed
    )
    assert "archers actor: 242 inputs, 6 outputs" in printed
    assert "3.7 MiB in all, and an observation per episode" in printed


def test_explain_tells_of_every_code(cli):
    for code in all_codes().values():
        status, printed = cli("explain", code.id.lower())
        assert status == 0
        assert code.explanation in " ".join(printed.split())


def test_the_generated_docs_are_current():
    for name, text in runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]().items():
        assert (ROOT / "docs" / name).read_text() == text, "run `python docs/generate.py`"


@pytest.fixture
def editor(cli):
    schema = json.loads(cli("schema")[1])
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
