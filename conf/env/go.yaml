# @package _global_
# `black_0` and `white_0` place stones in turn, or pass.
agents: {players: 2}

env:
  library: pettingzoo
  id: classic/go-v6
  args: {board_size: 7}
  turn_based: true
  shape_free_args: [komi, render_mode, screen_height]

dims:
  height: ${env.args.board_size}
  width: height
  channel: 17  # both players' stones after the last 8 moves, and whose turn it is
  move: height * width + 1

specs:
  players:
    observation: {kind: binary, shape: [height, width, channel]}
    action_mask: {kind: binary, shape: [move]}
    action: {kind: categorical, n: move}
