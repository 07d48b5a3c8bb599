"""Rasters, augmentation, degradations and training batches."""
