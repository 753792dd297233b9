"""How a command ends badly."""

from enum import IntEnum


class Exit(IntEnum):
    ERROR = 1
    USAGE = 2
    JOB_FAILED = 3
    TIMEOUT = 4


class CommandError(Exception):
    """The message is one line, with the fix. It is empty when the command has already said what went wrong."""

    def __init__(self, message: str = "", code: Exit = Exit.ERROR) -> None:
        super().__init__(message)
        self.code = code


class Absent(CommandError):
    """What was named does not exist."""
