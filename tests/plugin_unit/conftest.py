"""Plugin tests that need no QGIS. The plugin and its build script are imported from the checkout."""

import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
sys.path += [str(REPOSITORY), str(REPOSITORY / "tools")]
