"""The measurements behind docs/results.md. `scripts/results` runs them."""
