agents: {team: 3}
env:
  library: arrays
  target: _free_env.FreeEnv
  args: {agents: "${agents.team}"}
specs:
  team:
    observation: {kind: continuous, shape: [18]}
    action: {kind: continuous, shape: [2], low: -1, high: 1}
