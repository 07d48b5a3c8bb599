"""The networks, one module or package each."""
