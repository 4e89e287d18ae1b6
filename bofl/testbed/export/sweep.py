"""Writes a comparison as one set of files, in which each swept key is a column, and plots as PDF and CSV."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from sqlalchemy import Connection

from bofl.figures.plot import Plot
from bofl.testbed import views
from bofl.testbed.cases import value_text
from bofl.testbed.comparison import COSTS
from bofl.testbed.export.tidy import JOB_COLUMNS, METRIC_COLUMNS, TIDY_SUMMARIES, write_json, write_rows
from bofl.testbed.plots import compare_plots
from bofl.testbed.store import Row

_CASE_COLUMNS = "case figure unit n of mean low high at_least why baseline difference difference_low difference_high "
_CASE_COLUMNS += "percent percent_low percent_high paired emulated"
_TO_TARGET = ["target", "target_state", "round_at_target", *(f"{name}_to_target" for name in COSTS)]
_PACKAGES = ("flwr", "torch", "tensorflow", "jax")  # that get a column; provenance.json has them all


def write_sweep(connection: Connection, comparison: Row, parent: Path) -> Path:
    """Write a result of `compare` to a folder in `parent`, and return that folder."""
    folder, jobs = parent / f"bofl-{comparison['sweep'] or 'comparison'}", comparison["jobs"]
    folder.mkdir(parents=True, exist_ok=True)
    keys = {case["label"]: case["keys"] for case in comparison["cases"]}

    def write(name: str, columns: Sequence[str], rows: Iterable[Row]) -> None:
        # A key such as `boards` or `deadline` must not pass for the figure of that name.
        taken = {
            *JOB_COLUMNS.split(),
            *TIDY_SUMMARIES["rounds"].split(),
            *METRIC_COLUMNS,
            *_CASE_COLUMNS.split(),
            "seed",
        }
        headings = {key: f"swept.{key}" if key in taken else key for key in comparison["keys"]}
        swept = {case: {headings[key]: _cell(one) for key, one in own.items()} for case, own in keys.items()}
        ordered = list(dict.fromkeys([*headings.values(), *columns]))
        write_rows(folder / f"{name}.csv", ordered, ({**row, **swept[row["case"]]} for row in rows))

    def of_job(job: Row, rows: Iterable[Row]) -> Iterator[Row]:
        return (
            {"covers": job["covers"], **row, **{name: job[name] for name in ("case", "seed", "job")}} for row in rows
        )

    metrics = list(dict.fromkeys(name for job in jobs for name in job["metrics"]))
    origins = [_origin(job["provenance"]) for job in jobs]
    columns = ["case", "seed", "job", "left_out_because", *(_TO_TARGET if comparison["target"] else ())]
    columns += ["joules_above_idle", *JOB_COLUMNS.split(), *metrics, *(name for one in origins for name in one)]
    write("jobs", columns, ({**origin, **_job(job)} for job, origin in zip(jobs, origins, strict=True)))
    write("cases", _CASE_COLUMNS.split(), _cases(comparison))
    rounds = ({**row, **row["metrics"]} for job in jobs for row in of_job(job, job["by_round"]))
    write("rounds", ["case", "seed", "job", *TIDY_SUMMARIES["rounds"].split(), *metrics], rounds)
    reported = (row for job in jobs for row in of_job(job, views.metric_rows(connection, job["job"])))
    write("metrics", ["case", "seed", "job", *METRIC_COLUMNS], reported)
    write_json(folder / "provenance.json", {job["job"]: job["provenance"] for job in jobs})
    write_plots(compare_plots(comparison), folder)
    return folder


def write_plots(plots: Mapping[str, Plot], folder: Path) -> Path:
    """Write each plot as PDF and CSV to `plots` in the folder, with a file of their captions, and return the folder."""
    from bofl.figures import drawing  # only now, since Matplotlib is slow to import

    (folder / "plots").mkdir(parents=True, exist_ok=True)
    for name, plot in plots.items():
        drawing.save(plot, folder / "plots" / name)
    captions = "\n".join(f"{name}.pdf: {plot.title}. {plot.note}".rstrip() + "\n" for name, plot in plots.items())
    (folder / "plots/captions.txt").write_text(captions, encoding="utf-8")
    return folder


def _cell(value: object) -> object:
    """A swept value. A number stays one, or a negative one would be taken for a formula."""
    return value if type(value) in (int, float) else value_text(value)


def _job(job: Row) -> Row:
    result = job["to_target"]
    reached = {f"{name}_to_target": result[name] for name in COSTS}
    reached.update(target=result["goal"], target_state=result["state"], round_at_target=result["round"])
    above_idle = job["by_round"][-1]["total_joules_above_idle"] if job["by_round"] else None
    return {**job, **job["metrics"], **reached, "joules_above_idle": above_idle}


def _cases(comparison: Row) -> Iterator[Row]:
    emulated = {job["case"] for job in comparison["jobs"] if job["emulated"]}
    for case in comparison["cases"]:
        for figure in comparison["figures"] + comparison["other_figures"]:
            own = case["figures"][figure["name"]]
            difference = dict(own["difference"] or {})
            ends = {f"difference{end}": difference.pop(end[1:] or "mean", None) for end in ("", "_low", "_high")}
            about = {"case": case["label"], "baseline": case["baseline"], "emulated": case["label"] in emulated}
            yield {**own, **difference, **ends, **about, "figure": figure["name"], "unit": figure["unit"]}


def _origin(provenance: Row) -> Row:
    """The parts of a job's provenance that fit a table: its run config, its code, and its boards."""
    server, boards = provenance.get("server") or {}, provenance.get("boards") or []
    packages = {name: version for name, version in (server.get("packages") or {}).items() if name in _PACKAGES}
    parts = {"config": provenance.get("config") or {}, "app": provenance.get("app") or {}}
    parts["version"] = {"bofl": server.get("bofl"), "python": server.get("python"), **packages}
    row = {f"{part}.{name}": value for part, values in parts.items() for name, value in values.items()}
    for fact in ("device", "power_mode"):
        row[f"boards.{fact}"] = ", ".join(sorted({str(one[fact]) for one in boards if one.get(fact)}))
    return row
