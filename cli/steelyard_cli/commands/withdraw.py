"""To decline a study that was approved is to withdraw from it."""

from steelyard_cli.commands.decline import add_arguments, run

__all__ = ["add_arguments", "run"]
