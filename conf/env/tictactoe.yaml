# @package _global_
# Two players move in turn: `player_1`, and then `player_2`.
agents: {players: 2}

env:
  library: pettingzoo
  id: classic/tictactoe-v3
  turn_based: true
  shape_free_args: [render_mode, screen_height]

dims: {row: 3, col: 3, owner: 2, square: row * col}  # its own marks, then the other's

specs:
  players:
    observation: {kind: binary, shape: [row, col, owner]}
    action_mask: {kind: binary, shape: [square]}
    action: {kind: categorical, n: square}
