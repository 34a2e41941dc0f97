# @package _global_
algorithm: {lr: 1.5e-3, epochs: 6, clip_epsilon: 0.3}
