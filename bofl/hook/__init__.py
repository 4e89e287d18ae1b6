"""The training side. It runs in the user's environment: Python 3.8 or later, and the standard library alone."""
