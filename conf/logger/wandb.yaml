# No account, prompt or network. `wandb sync` uploads the run later.
mode: offline
