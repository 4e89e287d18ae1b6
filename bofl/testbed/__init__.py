"""The testbed: the collector and its store, the dashboard, exports, and the launcher."""
