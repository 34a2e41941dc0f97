"""What JaxMARL's common API lacks: SMAX's result, the time limit, and pictures."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw

_PIXELS_PER_UNIT = 15
_TEAM_COLOURS = ((40, 100, 200), (210, 70, 50))


def battle_infos(env: Any, state: Any) -> dict[str, dict[str, Any]]:
    """Returns each SMAX unit's `battle_won`, and `battle_outcome`: 1 won, -1 lost, 0 neither."""
    if (battle := _battle(state)) is None:
        return {}
    allies, enemies = battle.unit_alive[: env.num_allies], battle.unit_alive[env.num_allies :]
    outcome = allies.any().astype(int) - enemies.any().astype(int)
    outcomes = {agent: outcome if agent.startswith("ally") else -outcome for agent in env.agents}
    return {"battle_won": {a: o > 0 for a, o in outcomes.items()}, "battle_outcome": outcomes}


def time_limit_of(env: Any) -> int | None:
    """Returns the steps after which the env ends an episode, under any of JaxMARL's names."""
    rounds = getattr(env, "num_inner_steps", 0) * getattr(env, "num_outer_steps", 0)
    limits = (getattr(env, "max_steps", None), getattr(env, "episode_length", None), rounds)
    return next((int(limit) for limit in limits if limit), None)


def picture(env: Any, state: Any) -> Any:
    """Draws one env's state as `[height, width, RGB]`."""
    if (battle := _battle(state)) is not None:
        return _battle_picture(env, battle)
    if hasattr(state, "maze_map"):
        from jaxmarl.viz.overcooked_visualizer import OvercookedVisualizer

        margin = env.agent_view_size - 1
        kitchen = state.maze_map[margin:-margin, margin:-margin]
        # The visualiser's public methods only open a window or write a file.
        return OvercookedVisualizer._render_grid(
            kitchen, agent_dir_idx=state.agent_dir_idx, agent_inv=state.agent_inv
        )
    raise NotImplementedError("of JaxMARL's envs, only SMAX and Overcooked are drawn")


def _battle(state: Any) -> Any:
    """Returns SMAX's state, which scripted enemies wrap in their own. None for another game."""
    state = getattr(state, "state", state)
    return state if hasattr(state, "unit_alive") and hasattr(state, "unit_teams") else None


def _battle_picture(env: Any, battle: Any) -> Any:
    size = [int(side * _PIXELS_PER_UNIT) for side in (env.map_width, env.map_height)]
    canvas = ImageDraw.Draw(image := Image.new("RGB", (size[0], size[1]), "white"))
    for unit in np.flatnonzero(battle.unit_alive):
        kind, colour = battle.unit_types[unit], _TEAM_COLOURS[int(battle.unit_teams[unit])]
        centre, radius = battle.unit_positions[unit], float(env.unit_type_radiuses[kind])
        box = (np.concatenate([centre - radius, centre + radius]) * _PIXELS_PER_UNIT).tolist()
        health = float(battle.unit_health[unit] / env.unit_type_health[kind])
        canvas.pieslice(box, 0, 360 * health, fill=colour)
        canvas.ellipse(box, outline=colour)
    return np.asarray(image)
