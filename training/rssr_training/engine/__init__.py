"""Recipes, checkpoints, the optimizer and the training loop."""
