"""Make room in the collector's database by thinning old samples. No job's figures change."""

from __future__ import annotations

import argparse
import json
import time

from bofl.cli import values
from bofl.cli.collector import DAYS, add_database_argument
from bofl.cli.errors import testbed_errors

EXTRA = "collector"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--older-than", type=DAYS, required=True, metavar="DAYS", help="younger samples stay as they are")
    spacing = "keep one sample in so many seconds; 86400 leaves next to none; default: %(default)g"
    add("--every", type=values.number(1, 10**8), default=60, metavar="SECONDS", help=spacing)
    add("--dry-run", action="store_true", help="only count what would go")
    add_database_argument(parser)


def run(options: argparse.Namespace) -> None:
    from bofl.testbed import store, thinning

    database = options.database or store.default_database()
    with testbed_errors(), store.database_errors(database):
        engine = store.open_database(database, create=False)
        done = thinning.thin(engine, time.time(), options.older_than, options.every, options.dry_run)
        engine.dispose()
    left = done.samples - done.removed
    if options.json:
        print(json.dumps({**done._asdict(), "dry_run": options.dry_run}))
    elif not done.removed:
        print(f"No sample over {options.older_than:g} days old is left to thin.")
    elif options.dry_run:
        print(f"{done.samples:,} old samples would be merged into {left:,}.")
    else:
        print(f"{done.samples:,} old samples were merged into {left:,}. Their room is free for new ones.")
