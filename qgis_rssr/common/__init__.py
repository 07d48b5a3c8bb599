"""Errors, settings, options, formatting and background tasks. It imports no other subpackage."""
