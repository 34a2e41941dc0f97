# @package _global_
# Level-Based Foraging: agents load food whose level is at most the sum of theirs. `args` change
# what the id says. Needs `pip install lbforaging`.
agents: {agents: 2}

env:
  library: gymnasium
  id: lbforaging:Foraging-8x8-2p-2f-v3
  args:
    players: ${agents.agents}
    max_num_food: 2
  shape_free_args: [field_size, sight, force_coop, penalty, max_player_level, normalize_reward,
                    max_food_level]
  time_limit: 50

dims:
  # A row, a column and a level for each food and agent.
  feature: 3 * (${env.args.max_num_food} + ${agents.agents})

specs:
  agents:
    observation: {kind: continuous, shape: [feature]}
    action: {kind: categorical, n: 6}
