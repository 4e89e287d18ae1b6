"""Experiments and their plots. Needs the extra `lab`."""
