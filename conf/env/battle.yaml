# @package _global_
# MAgent2: two armies fight on a grid, whose size sets theirs. Needs `pip install magent2`.
agents: {reds: 64, blues: 64}

env:
  library: pettingzoo
  target: magent2.environments.battle_v4.parallel_env
  # At MAgent2's own `attack_penalty` of -0.1, PPO learns never to attack before the armies meet.
  args: {map_size: 40, max_cycles: 100, attack_penalty: -0.01}
  shape_free_args: [max_cycles, step_reward, dead_penalty, attack_penalty, attack_opponent_reward,
                    render_mode]
  groups: {reds: "red_*", blues: "blue_*"}

specs:
  reds:
    observation: {kind: continuous, shape: [{height: 13}, {width: 13}, {channel: 5}]}
    action: {kind: categorical, n: 21}
  blues: ${specs.reds}
  state: {kind: continuous, shape: [{height: 40}, {width: 40}, {channel: 5}]}
