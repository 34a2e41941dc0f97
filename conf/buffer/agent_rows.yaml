# A row is one agent's step, and each group has a buffer of its own.
layout: [env, time, agent]
