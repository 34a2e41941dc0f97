"""Seeded short runs whose metrics are pinned, and the stored runs of the first format.

A change that means to alter the metrics pins them anew with `python tests/support/pinned.py`.
"""

import json
import runpy
import shutil
import tempfile
import warnings
from contextlib import chdir
from pathlib import Path

import numpy as np

import shapewright
from experiments import ROOT, untimed
from shapewright.runs.trust import trusting

STORED = ROOT / "tests/fixtures/format_1_runs"
METRICS = ROOT / "tests/fixtures/pinned_metrics.json"

_PPO = "algorithm={lr:0.03,epochs:2} collector.total_frames=48"
_REPLAY = "algorithm={lr:0.01,updates:3} collector.total_frames=48"
_OFFLINE = "algorithm.lr=0.01 dataset={updates:6,log_every:3,held_out:0.25}"
_CHOICES = f"discrete.yaml {_OFFLINE} dataset.path=discrete.json"
_NUMBERS = f"continuous.yaml {_OFFLINE} dataset.path=continuous.json"
_PRESET = (
    "collector={num_envs:2,frames_per_batch:16,total_frames:32} buffer.batch_size=8"
    " eval={episodes:2,max_steps:9} device=cpu logger=none"
)
_UNSHARED = "algorithm.share_parameters=false"
_GRU = "model={type:gru,hidden:[8],units:4} buffer.slice_len=2"

_KAZ_PPO = (
    "algorithm={share_trunk:true,critic_coeff:0.25,lr:3e-3,anneal_lr:true,epochs:1,"
    "gamma:0.995,gae_lambda:0.85,entropy_coeff:0.003}"
)
RUNS = {
    "ippo": f"discrete.yaml algorithm=ippo {_PPO} eval.every=16",
    "ippo, recurrent": f"discrete.yaml algorithm=ippo {_PPO} {_GRU}",
    "ippo, agent rows": f"discrete.yaml algorithm=ippo {_PPO} {_UNSHARED} buffer=agent_rows",
    "ippo, no entropy": f"continuous.yaml algorithm=ippo {_PPO} algorithm.entropy_coeff=0",
    "mappo": f"continuous.yaml algorithm=mappo {_PPO} {_UNSHARED} algorithm.anneal_lr=true",
    "mappo, no state": f"discrete.yaml algorithm=mappo {_PPO} ~specs.state",
    "iql": f"discrete.yaml algorithm=iql {_REPLAY} algorithm.warmup_frames=17 buffer.n_step=2",
    "iql, recurrent": f"discrete.yaml algorithm=iql {_REPLAY} {_GRU}",
    "vdn": f"discrete.yaml algorithm=vdn {_REPLAY} {_UNSHARED}",
    "qmix": f"discrete.yaml algorithm=qmix {_REPLAY} buffer={{sampler:prioritized,n_step:3}}",
    "qmix, recurrent": f"discrete.yaml algorithm=qmix {_REPLAY} {_GRU} ~specs.state",
    "iddpg": f"continuous.yaml algorithm=iddpg {_REPLAY} algorithm.warmup_frames=16",
    "maddpg": f"continuous.yaml algorithm=maddpg {_REPLAY} {_UNSHARED}",
    "isac, discrete": f"discrete.yaml algorithm=isac {_REPLAY} {_UNSHARED} buffer=agent_rows",
    "isac": f"continuous.yaml algorithm=isac {_REPLAY} buffer.sampler=prioritized",
    "masac, discrete": f"discrete.yaml algorithm=masac {_REPLAY}",
    "masac": f"continuous.yaml algorithm=masac {_REPLAY} transforms=[{{type:normalize}}]",
    "bc": f"{_CHOICES} algorithm=bc transforms=[{{type:normalize}}]",
    "bc, continuous": f"{_NUMBERS} algorithm=bc",
    "crr": f"{_CHOICES} algorithm=crr algorithm.weighting=binary",
    "crr, continuous": f"{_NUMBERS} algorithm=crr",
    "cql": f"{_CHOICES} algorithm=cql",
    "cql, continuous": f"{_NUMBERS} algorithm=cql",
    "kaz": f"env=kaz agents.knights=1 env.args.max_cycles=7 ~tuned {_KAZ_PPO} {_PRESET}",
    "turns": f"env=connect_four ~tuned algorithm={{lr:1e-3,epochs:1}} model.channels=[2] {_PRESET}",
    "vmas": f"env=navigation algorithm=mappo algorithm.epochs=1 env.args.max_steps=5 {_PRESET}",
}
"""Their files are among the stored runs'."""

STORED_RUNS = sorted(path.parent.name for path in STORED.glob("*/outcome.json"))


def copy_stored(*runs):
    """Puts these stored runs into the working directory, with the files that all of them need."""
    for path in STORED.iterdir():
        if path.is_file():
            shutil.copy(path, path.name)
        elif path.name in runs:
            shutil.copytree(path, path.name)


def holds(found, stored):
    """Whether all that was stored is there, beside whatever has been added since."""
    if isinstance(stored, dict):
        return all(key in found and holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored))
    return found == stored


def trained(name):
    return untimed(shapewright.run(RUNS[name].split()).metrics)


def resumed(name):
    """The metrics of a stored run, with one more iteration."""
    dataset = json.loads(Path(name, "plan.json").read_text())["dataset"]
    longer = ["collector.total_frames=48"]
    if dataset:
        longer = ["dataset.updates=9", f"dataset.path={Path(dataset['source']['path']).name}"]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*the buffer keeps")
        return untimed(shapewright.resume(name, *longer).metrics)


def greedy_actions(name):
    """All that a stored run's policy does in three episodes of a plain env, as one list."""
    args = json.loads(Path(name, "plan.json").read_text())["env"]["source"]["args"]
    env = runpy.run_path("arena.py")["Arena"](**args)
    policy, found = shapewright.load(name), []
    for seed in range(3):
        observations, infos = env.reset(seed=seed)
        act = policy.start(env)
        while env.agents:
            actions = act(observations, infos)
            found += np.ravel(list(actions.values())).tolist()
            observations, *_, infos = env.step(actions)
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), trusting():
        copy_stored(*STORED_RUNS)
        pins = {
            "trained": {name: trained(name) for name in RUNS},
            "resumed": {name: resumed(name)[-1] for name in STORED_RUNS},
        }
    METRICS.write_text(json.dumps(pins, indent=1) + "\n")
