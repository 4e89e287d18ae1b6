"""Measures only the large fleet on PostgreSQL, with 10,000 boards or fewer: python -m benchmarks.collector [BOARDS]"""

import sys

from benchmarks.collector.large_fleet import on_postgresql
from benchmarks.targets import Scoreboard

on_postgresql(Scoreboard(), *map(int, sys.argv[1:]))
