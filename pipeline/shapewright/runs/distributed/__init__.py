"""One run on several processes. Rank 0, the leader, writes files; the others are followers."""
