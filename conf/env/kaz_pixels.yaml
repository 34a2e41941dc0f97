# @package _global_
# Knights Archers Zombies, where an agent sees the 512x512 pixels around it.
agents: {archers: 2, knights: 0}

env:
  library: pettingzoo
  id: butterfly/knights_archers_zombies-v11
  args:
    num_archers: ${agents.archers}
    num_knights: ${agents.knights}
    obs_method: image
  shape_free_args: [max_zombies, max_arrows, spawn_delay, killable_knights, killable_archers,
                    line_death, max_cycles, render_mode]
  groups: {archers: "archer_*", knights: "knight_*"}

dims:
  height: {by: obs_method, sizes: {image: 512}}
  width: height
  channel: 3

specs:
  archers:
    observation: {kind: continuous, shape: [height, width, channel], dtype: uint8}
    action: {kind: categorical, n: 6}
  knights: ${specs.archers}

transforms:
  - {type: resize, height: 32, width: 32}
  # Sprites are a few faint pixels, beside the contrast between the floor and the black border.
  # No colour of the plain floor exceeds 66, so these two turn both into 0, and amplify the rest.
  - {type: clip, low: 66}
  - {type: scale, factor: 0.1, offset: -6.6}
