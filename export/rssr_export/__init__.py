"""Export of trained networks as bundles."""
