"""Run flower-supernode with the same arguments, and keep the ClientApp's imports warm between messages."""

from __future__ import annotations

import argparse

EXTRA = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none of its own: all that follow its name are Flower's."""


def run(options: argparse.Namespace) -> None:
    from bofl.node import supernode

    if {"-h", "--help"} & set(options.words):
        print(f"usage: bofl node ARGS\n\n{__doc__}\n", flush=True)
    supernode.run(options.words)
