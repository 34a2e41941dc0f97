# Sets nothing, so that WANDB_MODE, WANDB_PROJECT and their kin hold. Without them W&B runs
# offline: no account, prompt or network. `wandb sync` uploads the run later.
{}
