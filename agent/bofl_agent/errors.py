"""The agent's one error."""


class StartError(Exception):
    """The agent cannot start. The message names the cause and the fix."""
