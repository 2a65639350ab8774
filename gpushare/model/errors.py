"""The errors that are written for users. Any other exception is a bug."""


class GpushareError(Exception):
    """Refused or failed, with a message that names the cause. Commands exit 1."""


class InvalidValueError(GpushareError, ValueError):
    """Something a user typed cannot be read, or is ambiguous."""


class UnreadableError(GpushareError):
    """Something stored is damaged, or was written by a later version."""
