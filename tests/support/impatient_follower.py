"""A local run's follower that gives a hung leader less time to exit by itself."""

import json
import sys

from shapewright.runs.distributed import local_followers

if __name__ == "__main__":
    local_followers._EXIT_SECONDS = 2
    sys.exit(local_followers._main(*json.loads(sys.argv[1])))
