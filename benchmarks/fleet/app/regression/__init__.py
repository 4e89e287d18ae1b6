"""A light Flower app for the fleet's benchmark and tests."""
