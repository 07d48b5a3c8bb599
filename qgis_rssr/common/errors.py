"""Exceptions that end a job without a result."""


class PluginError(Exception):
    """An error whose message states the cause, the input and the remedy. `details` goes to the log."""

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(message)
        self.details = details


class CancelledError(Exception):
    """The user canceled the job."""
