"""Upscale, check and preview jobs, with their queue, estimates, outputs and reports."""
