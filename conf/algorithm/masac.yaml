# SAC, with critics that also see the state and the group's other continuous actions.
type: sac
critic: centralised
