# @package _global_
algorithm: {lr: 1e-3, entropy_coeff: 0}
