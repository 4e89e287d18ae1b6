"""Data only: boards/ describes each Jetson, and workloads/ holds the formulas that the emulator runs."""
