# @package _global_
# SMAX: a team of units fights a scripted enemy, as in SMAC. Needs `pip install jaxmarl`.
agents: {allies: allies}

env:
  library: jaxmarl
  id: HeuristicEnemySMAX
  args: {map_name: 2s3z}
  shape_free_args: [max_steps, see_enemy_actions, walls_cause_death, attack_mode, enemy_shoots,
                    won_battle_bonus, map_width, map_height, world_steps_per_env_step]
  metrics: {battle_won: last}
  outcome: battle_outcome

dims:
  allies:
    by: map_name
    sizes: {3m: 3, 8m: 8, 25m: 25, 2s3z: 5, 3s5z: 8, 5m_vs_6m: 5, 10m_vs_11m: 10, 27m_vs_30m: 27,
            3s_vs_5z: 3, 3s5z_vs_3s6z: 8, 6h_vs_8z: 6, smacv2_5_units: 5, smacv2_10_units: 10,
            smacv2_20_units: 20}
  enemies:
    by: map_name
    sizes: {3m: 3, 8m: 8, 25m: 25, 2s3z: 5, 3s5z: 8, 5m_vs_6m: 6, 10m_vs_11m: 11, 27m_vs_30m: 30,
            3s_vs_5z: 5, 3s5z_vs_3s6z: 9, 6h_vs_8z: 8, smacv2_5_units: 5, smacv2_10_units: 10,
            smacv2_20_units: 20}
  # 13 numbers for each other unit, and 10 for the unit itself.
  feature: 13 * (allies + enemies - 1) + 10
  choice: 5 + enemies  # four moves, stop, and a target

specs:
  allies:
    observation: {kind: continuous, shape: [feature]}
    action_mask: {kind: binary, shape: [choice]}
    action: {kind: categorical, n: choice}
  state: {kind: continuous, shape: [{feature: 12 * (allies + enemies)}]}
