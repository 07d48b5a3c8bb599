"""The backend's runtime: locating, installing and calling the Python environment that it runs in."""
