"""The testbed's one error."""


class TestbedError(Exception):
    """The message names the cause and the fix."""

    __test__ = False  # or pytest would take it for a test
