# Each agent attends to the living agents of its group.
type: attention
