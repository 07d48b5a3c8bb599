"""These tests run inside the QGIS desktop (`make test-plugin`), and are not collected outside it."""

import sys

collect_ignore_glob = [] if "qgis.core" in sys.modules else ["*"]
