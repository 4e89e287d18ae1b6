"""The `bofl` command. Each subcommand is a module with `add_arguments`, `run`, and the `EXTRA` that it needs.

A subcommand imports the rest of BoFL only when it runs, so that `bofl --help` works with no extra installed.
"""

from __future__ import annotations

import argparse
import importlib
import os
import sys

from bofl.cli import dependencies
from bofl.cli.errors import CommandError

COMMANDS = ["demo", "doctor", "proof", "status", "profiles", "node", "pareto", "experiment", "sweep"]
COMMANDS += ["collector", "keys", "launch", "compare", "export", "prune"]  # the testbed's
INTERMIXED = ("compare", "keys", "launch", "profiles")  # their arguments may stand among their options
PASSED_ON = ("node",)  # their arguments are another program's
INTERRUPTED = 130  # the exit status that a shell gives for Ctrl-C


class _Version(argparse.Action):
    """Prints the version, which is worked out only when it is asked for."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from bofl.version import version

        print(f"bofl {version()}")
        parser.exit()


def main() -> int:
    parser = argparse.ArgumentParser(prog="bofl", description="Energy-aware pacing of federated training.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"bofl.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.set_defaults(module=module)
        module.add_arguments(command)
    name, *words = sys.argv[1:] or [""]
    if name in PASSED_ON:
        options = commands.choices[name].parse_args([], argparse.Namespace(command=name, words=words))
    elif name in INTERMIXED:
        options = commands.choices[name].parse_intermixed_args(words, argparse.Namespace(command=name))
    else:
        options = parser.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # names may be in any script
    try:
        if options.module.EXTRA and (lack := dependencies.lacking(options.module.EXTRA)):
            raise CommandError(lack)
        options.module.run(options)
    except CommandError as error:
        print(f"bofl {options.command}: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # as under `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        cause = f"cannot use {error.filename}: {error.strerror}" if error.filename else error.strerror or error
        print(f"bofl {options.command}: {cause}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"bofl {options.command}: interrupted", file=sys.stderr)
        return INTERRUPTED
    return 0
