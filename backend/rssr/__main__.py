"""The entry point of `python -m rssr`."""

import sys

from rssr.cli import main

sys.exit(main())
