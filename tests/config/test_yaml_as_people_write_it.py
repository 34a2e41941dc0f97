import codecs
from pathlib import Path

import pytest

import shapewright
from experiments import checked, only, plan_of, written

CLEAN = """\
# @package _global_
agents: {archers: 3}
algorithm: {share_parameters: false, lr: 0.0001}
collector: {total_frames: 2000000}
buffer: {batch_size: null}
model: {hidden: [8, 8, 13]}
logger: {name: café}
"""


def changed(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new).encode()


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        b"# a comment\n\n" + CLEAN.encode(),
        b"---\n" + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        changed("\n", "\r\n"),
        changed("# @package _global_\n", ""),
        changed("false", "no"),
        changed("false", "off"),
        changed("0.0001", "1e-4"),
        changed("2000000", "2e6"),
        changed("2000000", "2_000_000"),
        changed("null", "None"),
        changed("model: {hidden: [8, 8, 13]}", "model:\n  hidden: (8,8,13)"),
        changed("agents: {archers: 3}", "agents.archers: 3"),
        CLEAN.encode() + b"env:\n",
    ],
    ids=range(16),
)
def test_another_spelling_gives_the_clean_files_plan(content):
    assert plan_of(content) == plan_of(CLEAN)


@pytest.mark.parametrize("word", ["no", "off", "false", "False"])
def test_the_command_line_reads_words_as_a_file_does(word):
    overrides = [
        f"algorithm.share_parameters={word}",
        "collector.total_frames=2e6",
        "buffer.batch_size=None",
    ]
    assert plan_of(CLEAN, *overrides) == plan_of(CLEAN)


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (changed("[8, 8, 13]", "[8 8 13]"), 6, "only spaces between"),
        (changed("[8, 8, 13]", "(8,8,13)"), 6, "opens a tuple"),
        (changed("archers: 3", "archers: 010"), 2, "starts with a zero"),
        (changed("2000000", "1,000"), 4, "comma"),
        (
            changed("collector: {total_frames: 2000000}", "collector.total_frames: 1,000"),
            4,
            "has a comma",
        ),
        (changed("0.0001", "0,99"), 3, "comma"),
        (changed("archers: 3", "archers:\u00a03"), 2, "non-breaking"),
        (changed("café", "\u201ccafé\u201d"), 7, "curly quotes"),
        (CLEAN.encode("cp1252"), 7, "not UTF-8"),
        (changed("model:", "\tmodel:"), 6, "tab"),
        (CLEAN.encode() + b"agents: {archers: 4}\n", 8, "set twice"),
        (changed("café", "!!python/name:os.system ''"), 7, "tag"),
        (b"- a list\n", 1, "one mapping"),
        (b"```yaml\n" + CLEAN.encode() + b"```\n", 1, "Markdown"),
    ],
    ids=range(14),
)
def test_an_ambiguous_spelling_is_refused_at_its_line(content, line, cause):
    diagnostic = checked(content).diagnostics[0]
    assert (diagnostic.file, diagnostic.line) == ("exp.yaml", line)
    assert cause in f"{diagnostic.message} {diagnostic.help}"


def test_an_empty_file_is_not_taken_for_the_defaults():
    assert "holds no settings" in only(checked("# as a failed command leaves it\n")).message


def test_a_yml_preset_is_found():
    written("type: mlp\n", "mine/model/plain.yml")
    plan = shapewright.check("model=plain", "~tuned", config_dir="mine").plan
    assert plan.config["model"] == {"type": "mlp"}


def doubling(first, then):
    return "\n".join([first, *(then.format(i=i, j=i - 1) for i in range(1, 28))])


@pytest.mark.parametrize(
    ("content", "code"),
    [
        ("# " + "x" * 300_000, "S103"),
        ("a: " + "[" * 500 + "]" * 500, "S103"),
        (doubling("a0: &a0 [1, 1]", "a{i}: &a{i} [*a{j}, *a{j}]"), "S103"),
        ("a: &a [*a]", "S103"),
        (doubling("a0: xx", "a{i}: ${{a{j}}}${{a{j}}}"), "S103"),
        ("seed: ${device}\ndevice: ${seed}", "S106"),
        ("dims: {feature: 999999 * 999999 * 999999}", "S205"),
        ("dims: {feature: entity, entity: feature}", "S205"),
    ],
    ids=["bytes", "depth", "aliases", "alias loop", "interpolations", "loop", "size", "dims loop"],
)
def test_a_runaway_config_is_refused(content, code):
    diagnostic = only(checked(content))
    assert (diagnostic.code, diagnostic.file) == (code, "exp.yaml")


def test_checking_imports_and_runs_nothing_that_a_config_names():
    written("open('was_imported', 'w')", "trap.py")
    report = checked(
        """
        agents: {one: 1}
        env: {library: gymnasium, target: trap.Env, args: {_target_: trap.Env}}
        specs:
          one: {observation: {kind: binary, shape: [1]}, action: {kind: binary, shape: [1]}}
        transforms: [{type: torchrl, target: trap.Transform, output: {}}]
        hydra:
          searchpath: [pkg://trap]
          callbacks: {trap: {_target_: trap.Callback}}
        """
    )
    assert report.configs == 1
    assert not Path("was_imported").exists()


BLOCKS = "# a\u00a0comment\nenv: kaz\nalgorithm:\n  lr: 1e-4\n  gamma: 0.9\nseed: 3\n"


@pytest.mark.parametrize(
    ("old", "new", "line", "name"),
    [
        ("env: ", "env:\u00a0", 2, "U+00A0 NO-BREAK SPACE"),
        ("lr: ", "lr:\u00a0", 4, "U+00A0"),
        ("lr: ", "lr:\u2003", 4, "EM SPACE"),
        ("lr: ", "lr\uff1a", 4, "FULLWIDTH COLON"),
        ("  gamma", "\u00a0\u00a0gamma", 5, "U+00A0"),
        ("  gamma", "\u3000gamma", 5, "IDEOGRAPHIC SPACE"),
        ("1e-4\n", "1e-4\n    \u00a0\n", 5, "U+00A0"),
        ("1e-4", "1e\u22124", 4, "MINUS SIGN"),
        ("0.9", "\u20130.9", 5, "EN DASH"),
        ("gamma", "gam\u00adma", 5, "SOFT HYPHEN"),
        ("kaz", "kaz\u200e", 2, "LEFT-TO-RIGHT MARK"),
        ("kaz", "k\u0430z", 2, "CYRILLIC SMALL LETTER A"),
        ("seed: 3", "seed: \uff13", 6, "FULLWIDTH DIGIT THREE"),
    ],
)
def test_an_invisible_or_look_alike_character_is_named_at_its_line(old, new, line, name):
    diagnostic = only(checked(BLOCKS.replace(old, new)))
    assert (diagnostic.code, diagnostic.line) == ("S102", line)
    assert name in diagnostic.message


@pytest.mark.parametrize("override", ["seed=\uff13", "seed\u00a0=3", "s\u0435ed=3"])
def test_such_a_character_is_named_in_an_override(override):
    assert "U+" in only(checked(None, override)).help


@pytest.mark.parametrize("name", ['"a\u00a0b"', "实验\uff1a一", "опыт_1", "1990\u20131999", "5 µs"])
def test_quoted_text_and_other_scripts_are_read_as_they_are(name):
    assert plan_of(f"logger:\n  name: {name}\n").config["logger"]["name"] == name.strip('"')
