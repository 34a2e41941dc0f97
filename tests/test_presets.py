"""Every env preset, at several values of its arguments, against the live env."""

from itertools import product

import pytest
import yaml

from experiments import ROOT, checked, run_and_compare
from shapewright.reporting.runs import find_runs

PUBLISHED = sorted(path.stem for path in (ROOT / "conf/published").iterdir())
VARIANTS = {
    "kaz": [
        "agents={archers:1,knights:1} env.args={max_zombies:1,max_arrows:1}",
        "agents={archers:0,knights:3}",
    ],
    "kaz_pixels": ["agents.archers=1", "agents={archers:1,knights:1} model=cnn"],
    "simple_spread": ["agents.agents=1", "agents.agents=5"],
    "simple_tag": [
        "agents.adversaries=1 env.args.num_obstacles=1",
        "agents.agents=3 env.args.num_obstacles=0",
    ],
    "simple_speaker_listener": ["env.args.max_cycles=1"],
    "speaker_team": ["buffer=agent_rows"],
    "speaker_team_continuous": ["policies.speaker_0.type=random"],
    "multiwalker": ["agents.walkers=1", "agents.walkers=4"],
    "pursuit": [
        "agents.pursuers=1 env.args.obs_range=1",
        # Pursuit looks for ever for a free cell, and 30 evaders may leave none on a small map.
        "env.args={obs_range:4,x_size:9,y_size:12,n_evaders:5}",
    ],
    "connect_four": ["algorithm.share_parameters=false buffer=agent_rows"],
    "tictactoe": ["policies.player_2.type=random"],
    "go": ["env.args.board_size=3"],
    "lbf": ["agents.agents=3 env.args={max_num_food:1,sight:2,force_coop:true}"],
    "lbf_2021": ["agents.agents=2 env.args={max_num_food:1,force_coop:true}"],
    # Each variant of these would compile anew. test_jaxmarl.py compares all their shapes.
    "smax": [],
    "overcooked": [],
    "hanabi": [],
    "openspiel": ["env.args.game_name=liars_dice"],
    "rware": ["agents.agents=1 env.args={sensor_range:2,max_steps:3}"],
    "battle": ["policies.blues.type=random"],
    "mamujoco": ["model=gru buffer.slice_len=2"],
    "sampling": ["agents.agents=2"],
    "cartpole": ["env.args.max_episode_steps=1"],
    "pendulum": ["env.args.g=1"],
    "frozen_lake": ["env.args.map_name=8x8"],
    "navigation": [
        "agents.agents=1 env.args.n_lidar_rays=1",
        "agents.agents=4 env.args.n_lidar_rays=5",
    ],
    "navigation_discrete": ["agents.agents=1"],
    "balance": ["agents.agents=2", "agents.agents=5"],
}


def test_every_preset_is_listed():
    assert {*VARIANTS, "custom"} == {path.stem for path in (ROOT / "conf/env").iterdir()}


@pytest.mark.trains
@pytest.mark.parametrize(
    ("preset", "variant"),
    [(preset, variant) for preset, variants in VARIANTS.items() for variant in ["", *variants]],
)
def test_it_trains_an_iteration_with_the_predicted_shapes(preset, variant):
    envs, algorithm = (1, "ippo") if variant else (2, "mappo")
    counts = f"collector={{num_envs:{envs},frames_per_batch:8,total_frames:8}}"
    report = checked(
        None,
        f"env={preset}",
        f"algorithm={algorithm}",
        *variant.split(),
        counts,
        "algorithm.epochs=1",
        "eval.max_steps=2",
        *["buffer.batch_size=null"] * (preset in ("rware", "smax", "overcooked", "hanabi")),
    )
    assert report.diagnostics == ()
    _, (metrics,) = run_and_compare(report.plan)
    assert all(f"eval/{group}/return" in metrics for group in report.plan.learning)


@pytest.mark.parametrize("preset", VARIANTS)
def test_an_env_preset_holds_no_tuning(preset):
    text = (ROOT / f"conf/env/{preset}.yaml").read_text()
    assert not [
        line for line in text.splitlines() if line.startswith(("algorithm", "collector", "buffer"))
    ]


@pytest.mark.parametrize("study", PUBLISHED)
def test_a_stored_study_has_the_curves_of_every_seed(study):
    declared = yaml.safe_load((ROOT / f"conf/published/{study}.yaml").read_bytes())["study"]
    runs = find_runs(ROOT / "results" / study)
    stored = [(run.place.pair.task, run.place.pair.method, int(run.seed)) for run in runs]
    assert sorted(stored) == sorted(product(declared["tasks"], declared["methods"], range(3)))
    assert all(run.is_finished and run.lines for run in runs)


@pytest.mark.slow
@pytest.mark.parametrize("study", PUBLISHED)
def test_a_published_study_passes_by_its_name_and_pins_the_tested_version(study):
    assert checked(None, f"published/{study}").diagnostics == ()
    requires = yaml.safe_load((ROOT / f"conf/published/{study}.yaml").read_bytes())["env"][
        "requires"
    ]
    pins = (ROOT / "constraints.txt").read_text().splitlines()
    assert [f"{name}=={version}" in pins for name, version in requires.items()] == [True]
