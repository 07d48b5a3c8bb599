"""The `rssr` command. docs/cli.md specifies it."""

from rssr.cli.commands import main, run_command

__all__ = ["main", "run_command"]
