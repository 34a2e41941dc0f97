algorithms:
  ippo: navigation_ippo
  mappo: navigation_ippo
  iql: navigation_iddpg
  vdn: navigation_iddpg
  qmix: navigation_iddpg
