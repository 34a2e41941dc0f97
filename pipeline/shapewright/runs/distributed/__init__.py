"""One run on several processes. The leader has the run's folder, and the others follow it."""
