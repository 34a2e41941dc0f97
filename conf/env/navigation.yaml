# @package _global_
# VMAS: each agent goes to its own goal, and senses the others by lidar. Needs `pip install vmas`.
agents: {agents: 3}

env:
  library: vmas
  id: navigation
  args:
    n_agents: ${agents.agents}
    n_lidar_rays: 12
    max_steps: 100
    shared_rew: false
  shape_free_args: [max_steps, shared_rew, agents_with_same_goal, split_goals, lidar_range,
                    agent_radius, pos_shaping_factor, final_reward, agent_collision_penalty]

dims:
  feature: 6 + ${env.args.n_lidar_rays}

specs:
  agents:
    observation: {kind: continuous, shape: [feature]}
    action: {kind: continuous, shape: [{force: 2}], low: -1, high: 1}
