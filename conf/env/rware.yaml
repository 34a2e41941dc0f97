# @package _global_
# The robotic warehouse: robots fetch the shelves that are asked for. Needs `pip install rware`.
agents: {agents: 4}

env:
  library: gymnasium
  id: rware:rware-tiny-4ag-easy-v2
  args:
    n_agents: ${agents.agents}
    request_queue_size: 8
    sensor_range: 1
    max_steps: 500
  shape_free_args: [request_queue_size, max_steps, shelf_rows, shelf_columns, column_height,
                    layout, max_inactivity_steps, normalised_coordinates]
  time_limit: ${env.args.max_steps}

dims:
  side: 1 + 2 * ${env.args.sensor_range}
  feature: 8 + 7 * side * side

specs:
  agents:
    observation: {kind: continuous, shape: [feature]}
    action: {kind: categorical, n: 5}
