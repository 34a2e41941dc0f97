"""`shapewright match`, in games whose results are known."""

import csv
from pathlib import Path

import pytest
from PIL import Image

import shapewright
from experiments import box, discrete, echo, written
from players import always, higher, higher_in_groups, script
from shapewright import Fault

pytestmark = pytest.mark.trains
LEARNING = ["collector={num_envs:10,frames_per_batch:100,total_frames:1000}"]


def run(config, name, *overrides):
    return shapewright.run(written(config), f"hydra.run.dir={name}", *overrides)


def by_key(match):
    return {(each.player, each.opponent, each.seat): each for each in match.pairings}


def test_every_pairing_is_played_from_every_seat(cli):
    run(higher(), "best", *LEARNING, "algorithm.lr=0.03")
    written(
        "def lowest(observation, action_mask):\n    return int(observation[0]) - 1\n", "mine.py"
    )
    status, printed = cli(
        "match", "best", "random", "mine.lowest", "--episodes", 150, "--snapshots", 1, "--greedy"
    )
    assert status == 0, printed
    with Path("best/matches.csv").open() as file:
        rows = {(r["player"], r["opponent"], r["seat"]): r for r in csv.DictReader(file)}
    assert len(rows) == 3 * 3 * 3
    returns = [
        rows["best", "mine.lowest", seat]["mean_return"] for seat in ("left", "right", "all seats")
    ]
    assert returns == ["1", "2", "1.5"]
    assert rows["mine.lowest", "best", "left"]["mean_return"] == "-2"
    lucky = rows["best", "random", "all seats"]
    assert float(lucky["win_low"]) < 2 / 3 < float(lucky["win_high"])
    assert (lucky["episodes"], lucky["loss_rate"]) == ("300", "0")
    assert printed.partition("Ratings")[2].split("\n")[1].endswith("best")


def test_a_single_run_meets_its_own_snapshots_which_are_ranked_in_order():
    run(higher(self_play={"every": 100, "pool": 20}), "out", *LEARNING, "algorithm.lr=1e-3")
    match = shapewright.match("out", snapshots=3, episodes=300)
    ratings = {each.player: each.rating for each in match.pairings}
    assert sorted(ratings, key=ratings.get) == list(ratings) == ["out@0", "out@500", "out@1000"]


def test_a_cooperative_sweep_gives_the_cross_play_of_its_seeds_and_a_heat_map(cli):
    config = written(higher(args={"shared": True}, eval={"episodes": 1}))
    assert (
        cli("-m", config, *LEARNING, "algorithm.lr=0.03", "seed=0,1,2,3", "hydra.sweep.dir=seeds")[
            0
        ]
        == 0
    )
    match = shapewright.match("seeds", episodes=2, greedy=True)
    table = {
        key[:2]: each.mean_return for key, each in by_key(match).items() if key[2] == "all seats"
    }
    assert len(table) == 16
    assert {value for (first, second), value in table.items() if first == second} == {1}
    assert 0 in table.values()
    assert {each.rating for each in match.pairings} == {None}
    assert "seeds/matches.png" in cli("report", "seeds")[1]
    with Image.open("seeds/matches.png") as image:
        colours = {
            colour for count, colour in image.convert("RGB").getcolors(2**24) if count > 10_000
        }
    assert {(253, 231, 36), (68, 1, 84)} <= colours  # the two ends of viridis


def test_a_run_plays_only_the_groups_that_it_has_learnt(cli):
    run(higher_in_groups(policies={"blues": script()}), "red")
    run(higher_in_groups(policies={"reds": script()}), "blue")
    found = by_key(shapewright.match("red", "blue", episodes=1))
    assert set(found) == {("red", "blue", "reds"), ("blue", "red", "blues")}
    found = by_key(shapewright.match("red", always, episodes=1))
    assert {key for key in found if "red" in key} == {
        ("red", "players.always", "reds"),
        ("players.always", "red", "blues"),
    }
    _, printed = cli("match", "red", "blue", "--episodes", 1)
    assert "There are no ratings, since not all have played every seat." in printed
    assert ["2", "blue", "-", "-"] in [line.split() for line in printed.splitlines()]


def test_the_first_runs_fixed_players_stay_unless_their_seats_are_needed():
    run(higher(args={"names": ["a", "b", "c"]}, policies={"b": script(action=2)}), "out")
    found = by_key(shapewright.match("out", "players.always", episodes=1))
    assert {seat for *_, seat in found} == {"a", "c", "all seats"}
    assert found["players.always", "players.always", "a"].team_return == -1
    run(higher(policies={"left": script()}), "two")
    assert ("two", "random", "left") in by_key(shapewright.match("two", "random", episodes=1))
    run(higher(policies={"left": script()}), "apart", "algorithm.share_parameters=false")
    with pytest.raises(Fault, match="has not trained that agent"):
        shapewright.match("apart", "random")


@pytest.mark.parametrize(
    ("words", "text"),
    [
        (["one", "nowhere"], "there is no run at `nowhere`"),
        (["random"], "needs a run"),
        (["one", "wide"], "here, `team.observation` is"),
        (["one", "no_such.script"], "cannot be imported"),
        (["one", "agents.team=1", "env.args.names=[a]"], "needs two sides"),
        (["one", "one/plan.json"], "is no checkpoint"),
    ],
)
def test_what_cannot_play_is_refused_with_its_cause(words, text):
    run(higher(), "one")
    run(echo({"observation": box(2), "action": discrete(3)}), "wide")
    with pytest.raises(Fault, match=text):
        shapewright.match(*words)
    assert not list(Path().rglob("matches.csv"))


def test_a_name_stays_text_and_a_spoilt_file_stops_no_report(cli):
    run(higher(), "plain")
    Path("plain").rename("=$x^<b>")
    assert cli("match", "=$x^<b>", "--episodes", 1, "-o", "matches.csv")[0] == 0
    assert Path("matches.csv").read_text().splitlines()[1].startswith("'=$x^<b>,")
    written("player;opponent\na;b\n", "other/matches.csv")
    assert cli("report", ".")[0] == 0
    page = Path("report.html").read_text()
    assert "other/matches.csv is not drawn" in page
    assert "Heat maps" in page
