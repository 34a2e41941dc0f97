"""A dataset that is one JSON array, on one line or indented."""

import json
import tracemalloc

import pytest

from datasets import batch, frames_of, listed, offline, saved
from experiments import checked, only, written
from shapewright_plugins.datasets.json import parser

STEPS = [{name: column[t] for name, column in batch().items() if name != "type"} for t in range(3)]
NOISE = {"infos": {"note": 'a "]}, \\ é', "least": float("-inf"), "none": None}}


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "items", [STEPS, [batch(), batch(1, eps_id=[8])]], ids=["steps", "batches"]
)
def test_an_array_gives_what_its_items_give_as_lines(items, encoding, indent):
    saved(*items)
    expected = listed(frames_of(offline()))
    text = f"\n {json.dumps(items, indent=indent)}\n".replace("\n", "\r\n")
    written(text.encode(encoding), "data.json")
    assert listed(frames_of(offline())) == expected


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(batch(), indent=2),
        "\n".join(json.dumps(step, indent=2) for step in STEPS),
        f"{json.dumps(STEPS[:2])}\n[]\n{json.dumps(STEPS[2:])}",
    ],
    ids=["an indented batch", "indented steps", "arrays end to end"],
)
def test_other_layouts_of_whole_json_values(text):
    written(text.encode(), "data.json")
    assert frames_of(offline())["team.action"].ravel().tolist() == [0, 1, 2]


def test_it_does_not_matter_where_a_piece_of_the_text_ends(monkeypatch):
    written(json.dumps([step | NOISE for step in STEPS]).encode(), "data.json")
    for size in range(50, 100):
        monkeypatch.setattr(parser, "_PIECE", size)
        assert frames_of(offline())["team.action"].ravel().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps([*STEPS, STEPS[0] | {"actions": 9}]), "line 1, item 4: `actions` holds"),
        (json.dumps([batch(), batch(actions=[0, 9, 0])]), "line 1, item 2, row 2: `actions` holds"),
        (json.dumps([batch(), batch(rewards=[1])]), "line 1, item 2: `rewards` has 1 rows"),
        (json.dumps([STEPS[0], {}], indent=1), "line 16, item 2: the column `obs` is missing"),
        (json.dumps([STEPS[0] | {"t": t} for t in (0, 1, 1)]), "item 3: an earlier row"),
        (json.dumps(STEPS)[:-1], "item 3: the array is cut off"),
        (json.dumps(STEPS)[:-5], "item 3: it is cut off"),
        (json.dumps(STEPS).replace("}, {", "} {"), "item 1: no `,` or `]` follows it"),
        ('[{},\n{"obs":\n[1,, 2]}]', "line 3, item 2: it is not JSON at `, 2]}]`"),
        ("[{},]", "item 2: a JSON object must come here, not `]`"),
        ("[[1, 2]]", "item 1: a JSON object must come here, not `[`"),
        ('[{"obs":' + "[" * 10**5, "item 1: the JSON is nested too deeply"),
        ("[]", "the dataset has no rows"),
    ],
    ids=range(13),
)
def test_a_fault_is_named_by_its_line_and_item(text, message):
    written(text.encode(), "data.json")
    assert message in only(checked(offline())).message


def test_an_item_beyond_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(parser, "_ITEM_LIMIT", 2**17)
    written(json.dumps([batch(), batch(10_000)]).encode(), "data.json")
    assert "item 2: the object is longer than 131,072" in only(checked(offline())).message


def test_check_holds_only_the_head_of_a_long_array():
    text = json.dumps(STEPS)[1:-1]
    written(f"[{text}]".encode(), "data.json")
    checked(offline())
    written(f"[{','.join([text] * 100_000)}]".encode(), "data.json")
    tracemalloc.start()
    try:
        plan = checked(offline()).plan
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(text) * 100_000 / 4
    assert plan.dataset.steps == pytest.approx(300_000, rel=0.15)
