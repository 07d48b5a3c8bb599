"""Training of the RSSR networks in PyTorch."""

import sys

if sys.version_info < (3, 14):  # noqa: UP036  (The backend in the same distribution installs on Python 3.9.)
    raise ImportError(
        f"RSSR training requires Python 3.14 or later; this is Python {sys.version.split()[0]}. "
        "Install the train extra in a newer environment."
    )
