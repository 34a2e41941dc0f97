agents: {callers: 1}
env: {library: coins, id: fair}
specs:
  callers:
    observation: {kind: continuous, shape: [1]}
    action: {kind: categorical, n: 2}
