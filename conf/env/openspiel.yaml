# @package _global_
# OpenSpiel's two-player games, through Shimmy. Needs `pip install open-spiel shimmy`.
agents: {players: 2}

env:
  library: pettingzoo
  target: shimmy.OpenSpielCompatibilityV0
  turn_based: true
  args: {game_name: leduc_poker}
  reseed: true

dims:
  feature: {by: game_name, sizes: {kuhn_poker: 7, leduc_poker: 16, liars_dice: 21}}
  move: {by: game_name, sizes: {kuhn_poker: 2, leduc_poker: 3, liars_dice: 13}}

specs:
  players:
    observation: {kind: continuous, shape: [feature], dtype: float64}
    action_mask: {kind: binary, shape: [move]}
    action: {kind: categorical, n: move}

transforms:
  - {type: cast, dtype: float32}
