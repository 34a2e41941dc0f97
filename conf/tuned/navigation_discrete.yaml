algorithms:
  ippo: navigation_ippo
  mappo: navigation_ippo
  happo: navigation_discrete_mappo
  iql: navigation_iddpg
  vdn: navigation_iddpg
  qmix:
    defaults: [navigation_maddpg, _self_]
    algorithm: {normalize_rewards: true}
