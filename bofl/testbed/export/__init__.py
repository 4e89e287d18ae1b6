"""Writes what the collector has stored as files: a job as tidy CSV or as CoLExT has it, and a whole sweep."""
