agents: {team: 3}
env:
  library: arrays
  target: _free_env.SlowEnv
  args: {agents: "${agents.team}"}
specs:
  team:
    observation: {kind: continuous, shape: [18]}
    action: {kind: categorical, n: 5}
