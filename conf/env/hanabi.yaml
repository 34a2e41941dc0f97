# @package _global_
# Hanabi: players who cannot see their own cards build five piles together, for up to 25 points.
# A player who is not on turn can only pass. Needs `pip install jaxmarl`.
agents: {players: 2}

env:
  library: jaxmarl
  id: hanabi
  args:
    num_agents: ${agents.players}
  shape_free_args: [shuffle_player_order]

dims:
  feature: {by: num_agents, sizes: {"2": 658, "3": 956, "4": 1041, "5": 1280}}
  move: {by: num_agents, sizes: {"2": 21, "3": 31, "4": 39, "5": 49}}

specs:
  players:
    observation: {kind: continuous, shape: [feature]}
    action_mask: {kind: binary, shape: [move]}
    action: {kind: categorical, n: move}
