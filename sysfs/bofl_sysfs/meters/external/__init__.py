"""What runs in the child process that reads a plug or the owner's command, without root."""


class NoReadingError(Exception):
    """The message follows the meter's name, as in "refuses the password". It never quotes what the meter sent."""
