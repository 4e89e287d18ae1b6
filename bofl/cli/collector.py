"""Collect from agents and Flower servers, and serve the dashboard and /metrics."""

from __future__ import annotations

import argparse
import json
import logging
from pathlib import Path

from bofl.cli import values
from bofl.cli.errors import testbed_errors
from bofl.telemetry.channel import DEFAULT_PORT, DEFAULT_WEB_PORT, url_of
from bofl.testbed.launch.machine import LOOPBACK

EXTRA = "collector"
DAYS = values.number(0, 36_500)


def add_database_argument(parser: argparse.ArgumentParser) -> None:
    where = "an SQLite file or a postgresql:// URL; default: $BOFL_DATABASE, or ~/.local/share/bofl/collector.db"
    parser.add_argument("--database", metavar="FILE | URL", help=where)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, port = parser.add_argument, values.whole(1, 65535)
    add_database_argument(parser)
    add("--host", default=LOOPBACK, help="to listen on; any but loopback needs --keys; default: %(default)s")
    add("--port", type=port, metavar="N", help=f"for agents and servers; default: the keys', or {DEFAULT_PORT}")
    add("--web-port", type=port, default=DEFAULT_WEB_PORT, metavar="N", help="default: %(default)s")
    add("--keys", type=Path, metavar="DIR", help="from `bofl keys`; only the boards and servers in it may report")
    add("--prune-after", type=DAYS, metavar="DAYS", help="thin older samples to one a minute, as `bofl prune` does")


def run(options: argparse.Namespace) -> None:
    from bofl.testbed import store
    from bofl.testbed.collector.service import serve
    from bofl.testbed.keys import Keys

    logging.basicConfig(format="%(levelname)s: %(message)s")
    with testbed_errors():
        database, keys = options.database or store.default_database(), options.keys and Keys(options.keys)
        port = options.port or (keys.port if keys else DEFAULT_PORT)
        facts = {
            "dashboard": url_of("http", keys.host_for(options.host) if keys else options.host, options.web_port),
            "listening": url_of("tcp", options.host, port),
            "database": store.without_password(database),
        }
        lines = [f"{name.capitalize():10} {fact}" for name, fact in facts.items()]
        text = json.dumps(facts) if options.json else "\n".join(lines)
        serve(
            database, options.host, port, options.web_port, keys, lambda: print(text, flush=True), options.prune_after
        )
