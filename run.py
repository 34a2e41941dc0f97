"""`python run.py ARGS` in a checkout is `shapewright ARGS` once installed."""

import sys

if __name__ == "__main__":
    try:
        from shapewright.cli import main
    except ModuleNotFoundError as error:
        sys.exit(f"`{error.name}` is not installed: use `scripts/run`, or `pip install -e .` first")
    sys.exit(main())
