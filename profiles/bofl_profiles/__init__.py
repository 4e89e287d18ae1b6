"""Data only: boards/ describes each Jetson, machines/ the other emulated devices, and workloads/ their formulas."""
