# Each agent reads its teammates: all, or those within `radius` of its `position`.
type: gnn
