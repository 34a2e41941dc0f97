# SAC, with critics that see what their agent sees and does.
type: sac
critic: independent
