# @package _global_
# Two players move in turn: `player_0`, and then `player_1`.
agents: {players: 2}

env:
  library: pettingzoo
  id: classic/connect_four-v3
  turn_based: true
  shape_free_args: [render_mode, screen_scaling]

dims: {height: 6, width: 7, channel: 2}  # its own pieces, then the other's

specs:
  players:
    observation: {kind: binary, shape: [height, width, channel]}
    action_mask: {kind: binary, shape: [width]}
    action: {kind: categorical, n: width}
