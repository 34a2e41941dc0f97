# @package _global_
# Level-Based Foraging with the food levels of Papoudakis et al. (2021), which are up to one lower
# than today's. Use it to compare with their results. Needs `pip install lbforaging`.
agents: {agents: 3}

env:
  library: gymnasium
  target: shapewright_plugins.envs.gymnasium.foraging.Foraging2021
  args:
    players: ${agents.agents}
    max_num_food: 3
    field_size: [10, 10]
  shape_free_args: [field_size, sight, force_coop, penalty, max_player_level, normalize_reward,
                    max_food_level, max_episode_steps]

dims:
  feature: 3 * (${env.args.max_num_food} + ${agents.agents})

specs:
  agents:
    observation: {kind: continuous, shape: [feature]}
    action: {kind: categorical, n: 6}
