"""`python -m jitfront`."""

import sys

from jitfront.cli import main

if __name__ == "__main__":
    sys.exit(main())
