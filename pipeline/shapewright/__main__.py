"""The entry point of `python -m shapewright`."""

import sys

from shapewright.cli import main

if __name__ == "__main__":
    sys.exit(main())
