"""The dock and its widgets. Nothing here blocks: slow work runs in a `tasks.Worker`."""
