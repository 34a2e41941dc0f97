"""Every form of RLlib's files, and every way in which one can be broken."""

import json
import os
import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import parquet

import shapewright
from datasets import batch, frames_of, offline, packed, saved
from experiments import checked, in_a_new_process, only, written
from shapewright import Fault
from shapewright.config import Loader
from shapewright.dataset.loading import loaded
from shapewright.runs.planning import check_config

OBS, NEW_OBS = (np.float32(batch()[name]) for name in ("obs", "new_obs"))
ROWS = [{name: column[t] for name, column in batch().items() if name != "type"} for t in range(3)]


def assert_is_the_batch(found):
    assert found["team.observation"][:, 0].tolist() == [[0, 0.5], [1, 0.5], [2, 0.5]]
    assert found["next.team.observation"][:, 0].tolist() == [[1, 0.5], [2, 0.5], [3, 0.5]]
    assert found["team.action"].tolist() == [[0], [1], [2]]
    assert found["next.team.reward"].tolist() == [[[1.5]]] * 3
    assert found["next.terminated"].tolist() == [[False], [False], [True]]
    assert found["starts"].tolist() == [True, False, False]


@pytest.mark.parametrize(
    "lines",
    [
        [batch()],
        [batch(eps_id=["P0"] * 3, infos=[{}], weights="anything")],
        [batch(eps_id=None)],
        [batch(dones=None, terminateds=[0, 0, 1], truncateds=[False] * 3)],
        [batch(actions=[[0], [1], [2]], rewards=[[1.5]] * 3)],
        [batch(actions=np.eye(3).tolist())],
        [batch(obs=packed(OBS), new_obs=packed(NEW_OBS, protocol=4))],
        [batch(obs=packed(np.asfortranarray(OBS)), new_obs=packed(NEW_OBS.astype(">f8")))],
        [batch(obs=[*map(packed, OBS)], actions=[packed(np.int64(a)) for a in range(3)])],
        [{"type": "MultiAgentBatch", "policy_batches": {"default_policy": batch()}}],
        [{"type": "SampleBatch", **{n: [v] for n, v in row.items()}} for row in ROWS],
        ROWS,
        [ROWS[t] | {"t": t} for t in (2, 0, 1)],
        [ROWS[0], ROWS[1] | {"actions": [0, 1, 0], "obs": packed(OBS[1])}, ROWS[2]],
        [batch(0), batch()],
    ],
    ids=range(15),
)
def test_every_form_gives_the_same_steps(lines):
    saved(*lines)
    assert_is_the_batch(frames_of(offline()))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\r\n", "\r", "\n\n \n"])
def test_marks_line_ends_and_blank_lines_change_nothing(encoding, end):
    written((end + end.join(map(json.dumps, ROWS))).encode(encoding), "data.json")
    assert_is_the_batch(frames_of(offline()))


@pytest.mark.parametrize("before", [0, 1, 500])
def test_bytes_that_are_not_text_are_refused_at_their_line_and_never_replaced(before):
    """Replaced, the episodes `é` and `è` would be one."""
    rows = [ROWS[0] | {"eps_id": name} for name in [*map(str, range(before)), "é", "è"]]
    text = "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    written(text.encode("cp1252"), "data.json")
    message = only(shapewright.check(written(offline()))).message
    assert message == f"`data.json`, line {before + 1}: the line is not UTF-8 text"


@pytest.mark.parametrize("pack", [list, lambda row: packed(np.float32(row))])
def test_parquet(pack):
    rows = [row | {"obs": pack(row["obs"])} for row in ROWS]
    parquet.write_table(pa.Table.from_pylist(rows), "data.parquet")
    assert_is_the_batch(frames_of(offline(path="data.parquet")))


@pytest.mark.parametrize("path", ["a [b]/parts", "a [[]b]/parts/*.json", "**/0?.json"])
def test_an_episode_may_span_the_files_of_a_folder_or_a_glob(path):
    for number, row in enumerate(ROWS):
        saved(row, name=f"a [b]/parts/0{number}.json")
    written("done", "a [b]/parts/_SUCCESS.txt")
    assert_is_the_batch(frames_of(offline(path=path)))


def test_a_path_is_found_from_the_file_and_then_from_here():
    file = written(offline(), "elsewhere/exp.yaml")
    saved(batch(4))
    assert shapewright.check(file).plan.dataset.steps == 4
    saved(batch(5), name="elsewhere/data.json")
    assert shapewright.check(file).plan.dataset.steps == 5
    assert (
        "there is no dataset at `x.json`"
        in only(shapewright.check(file, "dataset.path=x.json")).message
    )


def test_interleaved_episodes_are_parted_and_a_reused_id_ends_at_its_done():
    other = [row | {"eps_id": 8, "rewards": 0} for row in ROWS]
    saved(*[row for pair in zip(ROWS, other, strict=True) for row in pair], *ROWS)
    found = frames_of(offline())
    assert found["next.team.reward"].ravel().tolist() == [1.5] * 6 + [0] * 3
    assert found["starts"].nonzero()[0].tolist() == [0, 3, 6]


@pytest.mark.parametrize(
    ("text", "code", "message"),
    [
        (json.dumps(batch())[:-20], "S601", "line 2: the line is cut off"),
        ('{"obs": [1,, 2]}', "S601", "line 2: the line is not JSON at character 12"),
        ("{},", "S601", "line 2: the line is not JSON at character 3: Extra data"),
        ("[1, 2]", "S601", "line 2: the line starts a JSON array"),
        ('{"obs":' + "[" * 10**5, "S601", "line 2: the JSON is nested too deeply"),
        ('{"type": "Episode"}', "S601", "its `type` is `Episode`"),
        (json.dumps(batch(shapewright_format=3)), "S601", "of format 3"),
        (json.dumps(batch(rewards=[1])), "S602", "line 2: `rewards` has 1 rows, but `obs` has 3"),
        (json.dumps(batch(rewards=1)), "S602", "line 2: `rewards` is not a list of rows"),
        (json.dumps(batch(new_obs=None)), "S602", "row 1: the column `new_obs` is missing"),
        (json.dumps(batch(dones=None)), "S602", "the column `dones` is missing"),
        (json.dumps(batch(eps_id=[7, 7, [7]])), "S602", "row 3: `eps_id` holds [7]"),
        (json.dumps(batch(t=[0, 1, -1])), "S602", "row 3: `t` holds the value -1"),
        (json.dumps(batch(obs=packed(OBS)[:-12])), "S601", "the packed column `obs` is"),
        (json.dumps(batch(obs=packed(np.array([None] * 3)))), "S601", "not an array of plain"),
        ('{"obs": 1,}', "S601", "line 2: the line is not JSON at character 11"),
    ],
    ids=range(16),
)
def test_a_broken_line_is_named(text, code, message):
    written(f"{json.dumps(batch())}\n{text}".encode(), "data.json")
    diagnostic = only(checked(offline(algorithm="crr")))
    assert (diagnostic.code, diagnostic.file, diagnostic.line) == (code, "data.json", 2)
    assert message in diagnostic.message


def test_files_that_hold_no_data():
    written(b"\n", "data.json")
    assert only(checked(offline())).message == "the dataset has no rows"
    written(b"PAR1 and no more", "data.parquet")
    assert "not a whole Parquet file" in only(checked(offline(path="data.parquet"))).message
    written(b"a,b", "data.csv")
    assert "says nothing of its format" in only(checked(offline(path="data.csv"))).message


class Hostile:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (Hostile(os.mkdir, ("ran",)), "mkdir`, which is no array constructor of numpy"),
        (Hostile(eval, ("open('ran', 'w')",)), "names `builtins.eval`"),
        (Hostile(np.save, ("ran", 1)), "names `numpy.save`"),
        ({"a": Hostile(os.mkdir, ("ran",))}, "which is no array constructor"),
        (Hostile(np.ndarray, ((3,), np.dtype(object), b"A" * 24)), "is not a packed array"),
        (pickle.PROTO + b"\x04N" + pickle.LONG_BINPUT + b"\xff\xff\xff\x7f.", "not a packed array"),
        (np.zeros((10**12, 0)), "more or fewer values than its shape"),
    ],
    ids=range(7),
)
def test_a_packed_column_runs_nothing(value, message):
    saved(batch(obs=packed(value)))
    assert message in only(checked(offline())).message
    assert not list(Path().glob("ran*"))


def test_a_packed_column_may_not_grow_beyond_the_limit():
    saved(batch(obs=packed(np.zeros(10**6))))
    assert (
        "unpacks to more than 1,048,576 bytes" in only(checked(offline(unpack_limit=2**20))).message
    )


@pytest.mark.trains
def test_check_reads_the_head_and_says_so_and_a_run_reads_it_all(cli):
    saved(*ROWS * 2000, ROWS[0] | {"rewards": float("nan")})
    status, printed = cli("check", written(offline()))
    assert status == 0
    assert "read only the head of the dataset, 1,024 of about" in printed
    status, printed = cli("exp.yaml", "hydra.run.dir=out")
    assert status == 1
    assert "`data.json`, line 6001: `rewards` holds the value nan" in printed
    assert not Path("out/metrics.jsonl").exists()


@pytest.mark.parametrize("missing", ["torch", "numpy", "lz4"])
def test_check_needs_no_torch_and_warns_without_what_it_does_need(missing):
    saved(batch(obs=packed(OBS)))
    written(offline())
    code = f"import sys; sys.modules['{missing}'] = None\n"
    code += "from shapewright import cli; sys.exit(cli.main())"
    done = in_a_new_process("-c", code, "check", "exp.yaml")
    assert done.returncode == 0, done.stderr
    assert ("warning[S604]: the data was not looked at" in done.stdout) == (missing != "torch")


JUNK = st.recursive(
    st.sampled_from(
        [None, True, -1, 2**70, 0.5, 1e300, float("nan"), "", "1", "BCJN", packed(OBS)]
    ),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("a"), inner, max_size=1),
    max_leaves=4,
)


def mutated(value, data):
    """Replaces or removes one part, at any depth."""
    parts = (
        list(value)
        if isinstance(value, dict)
        else range(len(value))
        if isinstance(value, list)
        else []
    )
    if not parts or data.draw(st.integers(0, 7)) == 0:
        return data.draw(JUNK)
    part, value = data.draw(st.sampled_from(parts)), value.copy()
    if data.draw(st.integers(0, 7)):
        value[part] = mutated(value[part], data)
    else:
        del value[part]
    return value


@pytest.fixture
def plan_for():
    """Every example starts from one of two whole files, so each is checked once."""
    return cache(lambda path: check_config(Loader(written(offline(path=path))).compose([])).plan)


@settings(
    max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(data=st.data())
def test_a_mutated_file_loads_or_gets_a_diagnostic(plan_for, data):
    team = batch(t=[0, 1, 2], agent_index=[0] * 3, obs=packed(OBS))
    lines = [team, {"type": "MultiAgentBatch", "policy_batches": {"team": team}}, *ROWS]
    is_parquet = data.draw(st.integers(0, 4)) == 0
    path = Path("data.parquet" if is_parquet else "data.json")
    parquet.write_table(pa.Table.from_pylist(ROWS), path) if is_parquet else saved(*lines)
    plan = plan_for(path)
    if is_parquet or data.draw(st.booleans()):
        content = bytearray(path.read_bytes())
        at = data.draw(st.integers(0, len(content) - 1))
        content[at : at + data.draw(st.sampled_from([0, 1, 1, 9, 10**6]))] = data.draw(
            st.binary(max_size=1)
        )
        path.write_bytes(content)
    else:
        saved(*[mutated(line, data) if data.draw(st.booleans()) else line for line in lines])
    try:
        with loaded(plan.dataset.source, plan.specs("env")) as found:
            steps = found.read(np.arange(len(found)))
    except Fault as fault:
        assert only(fault).code in ("S601", "S602", "S603")  # noqa: PT017
    else:
        assert np.isfinite(steps["team.observation"]).all()
        assert set(steps["team.action"].ravel()) <= {0, 1, 2}
