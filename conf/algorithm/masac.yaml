# SAC, with critics that also see the state and all other agents' actions.
type: sac
critic: centralised
