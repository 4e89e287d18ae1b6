"""The `bofl-agent` command. It parses first and imports later, so that a missing extra can be named."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from bofl import protocol
from bofl.cli import dependencies


def main() -> int:
    options = _parser().parse_args()
    if lack := dependencies.lacking("agent"):
        print(f"bofl-agent: {lack}", file=sys.stderr)
        return 1
    from bofl_agent import startup

    try:
        (startup.restore if options.action else startup.run)(options)
    except startup.FAILURES as error:
        print(f"bofl-agent: {error}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("bofl-agent", description="Paces training on this device by setting its clocks.")
    add = parser.add_argument
    add("action", nargs="?", choices=["restore"], help="put back the settings that a killed agent left, and exit")
    add("--config", type=Path, metavar="FILE", help="default: /etc/bofl/agent.toml, if it is there")
    add("--socket", type=Path, metavar="PATH", help=f"default: {protocol.socket_path()}")
    add("--state-dir", type=Path, metavar="DIR", help="default: /var/lib/bofl, or a temporary folder with --emulate")
    add("--window", type=float, metavar="SECONDS", help="how long each setting is measured; default: by the policy")
    board = parser.add_mutually_exclusive_group().add_argument
    board("--root", type=Path, default="/", metavar="DIR", help="put before /sys, /proc and /etc for the board's files")
    board(
        "--emulate",
        metavar="BOARD[:WORKLOAD]",
        help="such as orin-nano, tx2:lstm, agx-orin@39, pi5, pc or pc-gpu; BOARD may be a bundle, and WORKLOAD a table",
    )
    return parser
