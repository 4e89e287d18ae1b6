"""The collector's read-only side: the dashboard, its JSON, and /metrics."""
