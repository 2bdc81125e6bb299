"""The `dxjoin` command. It imports the engine only when it runs one, so `--help` is quick."""

from dxjoin.cli.commands import main

__all__ = ["main"]
