# @package _global_
algorithm: {lr: 1e-3}
