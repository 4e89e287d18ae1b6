"""A Flower app for the tests, with the older workflows and a slow upload."""
