"""The policies that play and do not learn: random, scripted, frozen, and a pool of snapshots."""
