"""Failures that a user can act on. The command line prints them without a traceback."""

import errno


class SteelyardError(Exception):
    """The message names the cause and, where there is one, the cure."""

    exit_code = 1


class InputError(SteelyardError):
    """A federation file, data set, task or option is wrong."""

    exit_code = 2


class StorageError(SteelyardError):
    """A ledger, key or checkpoint is missing, damaged, in use or cannot be written."""

    exit_code = 3


class BudgetError(SteelyardError):
    """The privacy budget is spent, or the silo's operator has not agreed to the terms."""

    exit_code = 4


class NetworkError(SteelyardError):
    """An address cannot be bound or reached, or a certificate is unusable."""

    exit_code = 5


def out_of_resources(error: BaseException) -> SteelyardError | None:
    """The cause in words, where the machine ran out of something. That can happen anywhere."""
    if isinstance(error, MemoryError):
        return InputError("out of memory. Use less data or a smaller model, or allow more memory.")
    if isinstance(error, OSError) and error.errno == errno.EMFILE:
        return NetworkError("out of file descriptors. Raise their limit, with `ulimit -n`.")
    return None
