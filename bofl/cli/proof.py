"""Try this device in under fifteen minutes: check its knobs and meter, measure the saving, and write a report."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterator

from bofl import protocol
from bofl.cli import agent, dependencies, values
from bofl.cli.errors import CommandError
from bofl.cli.output import results_folder, table

if TYPE_CHECKING:
    from bofl_sysfs import Files

EXTRA = "agent"
WRITTEN = ["report.html", "proof.json", "rounds.csv", "bundle.json", "report-plot.csv", "report-plot.pdf"]
MINUTES = 14  # which leaves one for a slow device to load Python's libraries and write the report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, device = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("--out", type=Path, default="bofl-proof", metavar="DIR", help="default: %(default)s")
    add("--minutes", type=values.number(1, 600), default=MINUTES, metavar="M", help="at most; default: %(default)s")
    add("--meter", metavar="METER", help="a second one: tasmota:HOST, shelly:HOST, or 'command:PROGRAM ARGUMENTS'")
    add("--password-file", type=Path, metavar="FILE", help="holds the password of the plug that --meter names")
    device("--root", type=Path, metavar="DIR", help="try the files under DIR, with an agent of its own")
    device("--emulate", metavar="BOARD[:WORKLOAD]", help="try an emulated device, such as orin-nano, pi5 or pc-gpu")
    device("--draw", type=Path, metavar="DIR", help="try nothing, and draw the plot of the proof in DIR as a PDF")
    agent.add_socket_argument(parser)


def run(options: argparse.Namespace) -> None:
    if options.draw:
        return _draw(options)
    began_at = time.monotonic()
    import signal

    from bofl.doctor.proof import INTERRUPTED, Limits, Proof
    from bofl.testbed.signals import on_stop, stops_held_back
    from bofl_sysfs import BoardError, RealFiles
    from bofl_sysfs.meters.owners import open_meter
    from bofl_sysfs.meters.settings import MeterSettings

    if options.password_file and not options.meter:
        raise CommandError("--password-file is for the plug that --meter names")
    on_stop(signal.default_int_handler)
    try:
        with contextlib.ExitStack() as stack:
            settings = options.meter and MeterSettings.from_text(options.meter, options.password_file)
            socket, files = stack.enter_context(_device(options))
            external = stack.enter_context(open_meter(settings, RealFiles())) if settings else None
            if external:
                external.watts()  # a meter that does not answer is refused now, and not in fourteen minutes
            limits = Limits.within(60 * options.minutes - (time.monotonic() - began_at))
            proof = Proof(socket, files, external, limits, _tell)
            stack.enter_context(results_folder(options.out, WRITTEN))
            _tell(f"This takes at most {options.minutes:g} min. Leave the machine alone, or stop it with Ctrl-C.")
            proof.run()
            with stops_held_back():
                written = _write(result := {"command": _command(options), **proof.result}, files, options.out)
    except (BoardError, protocol.AgentError) as error:
        raise CommandError(error) from error
    print(json.dumps(result, indent=2) if options.json else "\n".join(_lines(result, written)))
    if INTERRUPTED in result["problems"]:
        raise KeyboardInterrupt
    if result["problems"]:
        raise SystemExit(1)


def _draw(options: argparse.Namespace) -> None:
    """For a proof from a board whose agent is installed without Matplotlib."""
    if lack := dependencies.lacking("plots"):
        raise CommandError(lack)
    from bofl.doctor.proof.plot import rounds_plot
    from bofl.figures.drawing import to_pdf
    from bofl_sysfs.storage import write_atomically

    figures, path = options.draw / "proof.json", options.draw / "report-plot.pdf"
    try:
        drawn = to_pdf(rounds_plot(json.loads(figures.read_bytes())["rounds"]))
    except (ValueError, LookupError, TypeError, StopIteration, RecursionError):
        raise CommandError(f"{figures} holds no measured round of a proof") from None
    write_atomically(path, drawn)
    print(json.dumps({"plot": str(path)}) if options.json else f"Plot: {path}")


@contextlib.contextmanager
def _device(options: argparse.Namespace) -> Iterator[tuple[str, Files | None]]:
    """The socket of the agent to use, which is the running one if there is one, and its device's files."""
    from bofl.doctor.proof.own_agent import is_absent, own_agent
    from bofl_sysfs import RealFiles

    files: Files = RealFiles((options.root or Path("/")).absolute())
    words = [f"--root={options.root.absolute()}"] if options.root else []
    if options.emulate:
        from bofl.lab.emulation import Emulation

        emulation = Emulation.parse(options.emulate, Path.cwd())
        files, words = emulation.start(), [f"--emulate={emulation}"]
    if words or is_absent(options.socket):
        with own_agent(words) as socket:
            yield socket, files
    else:
        yield options.socket, None if agent.ask(options, "status")["emulated"] else files


def _command(options: argparse.Namespace) -> str:
    """The command, without the paths and addresses that would tell of the owner."""
    words = ["bofl proof", f"--minutes {options.minutes:g}" * (options.minutes != MINUTES)]
    words += [options.meter and f"--meter {options.meter.partition(':')[0]}:...", options.root and "--root ..."]
    words.append(options.emulate and "--emulate " + ":".join(Path(part).name for part in options.emulate.split(":")))
    return " ".join(filter(None, words))


def _write(result: dict[str, Any], files: Files | None, out: Path) -> list[Path]:
    """Files are made apart and moved into place, so that root follows no link that lies under one of their names."""
    from bofl.doctor.proof import report
    from bofl.doctor.proof.rounds import Round
    from bofl.figures.spreadsheets import write_csv
    from bofl_sysfs.bundle import write_bundle

    with tempfile.TemporaryDirectory(dir=out) as folder:
        page, figures, rounds, bundle, *_ = drafts = [Path(folder, name) for name in WRITTEN]
        report.write_page(result, page)
        figures.write_text(json.dumps(result, indent=1) + "\n")
        write_csv(rounds, Round._fields, (one.values() for one in result["rounds"]))
        if files:
            write_bundle(files, bundle)
        return [draft.replace(out / draft.name) for draft in drafts if draft.exists()]


def _tell(line: str) -> None:
    with contextlib.suppress(OSError):  # the terminal may be gone, and the report is still wanted
        print(line, file=sys.stderr, flush=True)


def _lines(result: dict[str, Any], written: list[Path]) -> Iterator[str]:
    from bofl.doctor import words
    from bofl.doctor.proof import report

    yield from ["", *words.labelled([("Board", result["device"]["title"]), *report.findings(result)])]
    if result["rounds"]:
        yield f"\n{table(*report.policy_table(result), text_columns=[0])}"
    yield from ["", *words.closing_lines(result)]
    yield f"Report: {written[0]}, with {', '.join(path.name for path in written[1:])} beside it."
