"""Tiled execution of a job, locally or on a Dask cluster."""
