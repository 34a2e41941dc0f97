"""Keys that are numbers or booleans, inside the arguments of an env or a transform."""

import json
import shutil
from pathlib import Path

import pytest

import shapewright
from experiments import checked, clock, only, plan_of, written
from shapewright.config import Loader
from shapewright.config.snapshot import as_one_file

TABLE = "{1: a, '1': b, -2: '', 0.5: c, '0.25': d, false: e, None: f, x.y: [[{3: g}]]}"
MEANT = {1: "a", "1": "b", -2: "", 0.5: "c", "0.25": "d", False: "e", "None": "f"}
MEANT["x.y"] = [[{3: "g"}]]

ENV = """
import json, os
from toy_envs import Clock

def make(table, **options):
    with open("seen.jsonl", "a") as file:
        print(json.dumps([os.getpid(), repr(table)]), file=file)
    return Clock(**options)
"""


def table(text, *overrides):
    return repr(Loader(written(text)).compose(overrides).value("env.args.table"))


def seen():
    """What the envs of each process were given since the last call."""
    lines = Path("seen.jsonl").read_text().splitlines()
    Path("seen.jsonl").unlink()
    return list(dict(map(json.loads, lines)).values())


@pytest.mark.parametrize("besides", ["", "logger: {name: '${oc.env:NO_SUCH_NAME,x}'}"])
def test_they_mean_what_yaml_says_in_a_file_and_in_its_snapshot(besides):
    args = f"{{table: {TABLE}, twin: '${{env.args.table}}'}}"
    transform = f"[{{type: torchrl, args: {{table: {TABLE}}}}}]"
    text = f"env: {{args: {args}}}\ntransforms: {transform}\nbuffer.transforms: {transform}\n"
    config = Loader(written(text + besides)).compose([])
    written(as_one_file(config, None), "run/config.yaml")
    keys = ["env.args.table", "env.args.twin"]
    keys += ["transforms.0.args.table", "buffer.transforms.0.args.table"]
    for each in (config, Loader(None, Path("run")).compose([])):
        assert [repr(each.printable_value(key)) for key in keys] == [repr(MEANT)] * 4


@pytest.mark.parametrize(
    ("given", "override", "meant"),
    [
        ("{1: 2, 3: 3}", "env.args.table.1=7", {1: 7, 3: 3}),
        ("{1: 2}", "+env.args.table.2.4=7", {1: 2, 2: {4: 7}}),
        ("{'1': 2}", "env.args.table.1=7", {"1": 7}),
        ("{'1': 2, 1: 3}", "env.args.table.1=7", {"1": 2, 1: 7}),
        ("{0.5: 2}", "env.args.table.0.5=7", {0.5: 7}),
        ("{true: 2}", "env.args.table.true=7", {True: 7}),
        ("{1: 2, 3: 3}", "~env.args.table.1", {3: 3}),
        ("[4, 5]", "env.args.table.1=7", [4, 7]),
        ("{1: 2}", "env.args.table={1:7,0.5:1,no:2,a:3}", {1: 7, 0.5: 1, False: 2, "a": 3}),
        ("null", "env={args:{table:[{1:7}]}}", [{1: 7}]),
    ],
)
def test_an_override_reaches_them(given, override, meant):
    assert table(f"env: {{args: {{table: {given}}}}}", override) == repr(meant)


def test_they_are_found_wherever_a_file_is_placed():
    written("table: {1: 2, 0.5: 3}", "part.yaml")
    assert table("defaults: [part@env.args]") == "{1: 2, 0.5: 3}"
    assert table("env.args.table.1: 2") == "{1: 2}"


@pytest.mark.parametrize("text", ["${env.args.of.1}", "${.of[1]}", "${.of.${.at}}"])
def test_a_reference_passes_through_them(text):
    assert table(f"env: {{args: {{of: {{1: {{2: 3}}}}, at: '1', table: '{text}'}}}}") == "{2: 3}"


@pytest.mark.parametrize(
    ("text", "code"), [("{~: 1}", "S102"), ("{010: 1}", "S102"), ("{1: a, 1.0: b}", "S101")]
)
def test_one_that_cannot_be_passed_on_is_refused(text, code):
    assert only(checked(f"env: {{args: {{table: {text}}}}}")).code == code


def test_other_keys_are_text():
    plan = plan_of("""
        env: {args: {on: 1, level: 2}, shape_free_args: ['on']}
        dims: {feature: {by: level, sizes: {1: 5, 2: 7}}}
        specs: {archers: {observation: {0: {kind: continuous, shape: [feature]}}}}
    """)
    assert plan.env.source.args["on"] == 1
    assert plan.specs("env")["archers.observation.0"].feature_shape == (7,)


def test_probe_writes_them_as_it_got_them(cli):
    written(ENV, "tabled.py")
    status, printed = cli("probe", "tabled.make", "table={1:a,true1:[b]}")
    preset = printed.partition("warning[")[0]  # a Clock shows its episode, which is hidden state
    assert (status, table(preset)) == (0, "{1: 'a', 'true1': ['b']}")


@pytest.mark.trains
def test_the_env_gets_them_in_workers_and_after_resume_and_stored_text_stays_text():
    written(ENV, "tabled.py")
    config = clock(table=MEANT)
    config["env"]["target"] = "tabled.make"
    shapewright.run(written(config), "collector.workers=1", "hydra.run.dir=run")
    assert set(seen()) == {repr(MEANT)}
    shutil.copytree("run", "old")
    shapewright.resume("run", "collector.total_frames=20", "collector.workers=0")
    assert seen() == [repr(MEANT)]

    stored = Path("old/config.yaml")  # the first release quoted every such key
    stored.write_text(stored.read_text().replace(" -2:", ' "-2":'))
    shapewright.resume("old", "collector.total_frames=20", "collector.workers=0", trust=True)
    assert seen() == [repr(MEANT).replace("-2", "'-2'")]
