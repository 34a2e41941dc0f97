# No account, prompt or network. `wandb sync` uploads the run later.
default_mode: offline
mode: ${logger.default_mode}  # WANDB_MODE holds over this reference, and not over a value
