"""The `fusion` network and its training. It shares only the optimizer with the upscaling networks."""
