# A row is the whole team's step.
layout: [env, time]
