"""The progress and cancellation interface of background work."""

from typing import Protocol

from .errors import CancelledError


class Feedback(Protocol):
    """The subset of `QgsProcessingFeedback` that the dock's tasks also implement."""

    def isCanceled(self) -> bool:
        """Return whether cancellation was requested."""

    def setProgress(self, percent: float) -> None:
        """Report progress from 0 to 100."""

    def setProgressText(self, text: str) -> None:
        """Set the status text."""

    def pushInfo(self, text: str) -> None:
        """Log an informational message."""


def raise_if_cancelled(feedback: Feedback) -> None:
    """Raise `CancelledError` if `feedback` is canceled."""
    if feedback.isCanceled():
        raise CancelledError
