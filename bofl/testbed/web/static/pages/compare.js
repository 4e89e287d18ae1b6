// Jobs side by side, and the cases of a sweep against their baseline.
import { h } from "../dom.js";
import { covers, energy, jobLink, mainMetric, savingColumn, targetControls, toTarget, traffic } from "../figures.js";
import * as fmt from "../format.js";
import { badIf, emulated, grid, link, note, section, select, small, state, warning } from "../parts.js";
import { plot } from "../plot.js";
import { stagesSideBySide } from "../stages.js";
import { pagedTable, table, words } from "../table.js";

const FORMATS = { "s": fmt.duration, "J": fmt.joules, "%": (value) => `${value.toFixed(2)}%`, "": (value) => fmt.metric(Number(value.toPrecision(4))) };

export function comparePage(answer) {
  const { jobs, cases, plots, stages, unknown } = answer;
  const head = [
    h("h1", {}, "Compare", emulated(answer)),
    warning(unknown.length > 0 && `No job or sweep has reported as ${unknown.map((id) => `"${id}"`).join(", ")}.`),
  ];
  if (jobs.total === 0) return [head, note("Tick the jobs to compare under ", link("Jobs", "jobs", {}), ".")];
  const baselines = [["", jobs.rows.some((job) => job.sweep?.baseline) ? "as in the job file" : "none"], ...cases.map(({ label }) => [label, label])];
  const name = (job) => jobLink(job, job.label), key = (job) => job.job;
  return [
    head,
    note(answer.sweep && `${answer.sweep}: ${fmt.count(jobs.total)} jobs in ${fmt.count(cases.length)} cases.`),
    targetControls(answer.metrics, answer.metric, answer.hold, answer.refusal, cases.length > 1 && select("Baseline", "baseline", baselines)),
    h("ul", { class: "note" }, answer.notes.map((line) => h("li", {}, line))),
    grid("figures", answer.figures.map((figure) => section(figure.label, byCase(cases, figure)))),
    grid("plots", Object.keys(plots).map((one) => plot(plots, one, { captioned: plots[one].note !== answer.notes.join(" ") }))),
    section("Jobs", pagedTable("jobs", jobs, {
      "Job": words((job) => [name(job), small(job.job), small(job.config)]),
      "State": words((job) => [state(job), emulated(job)]),
      ...savingColumn("job"),
      ...savingColumn("training"),
      "Rounds": (job) => fmt.count(job.rounds),
      "Accuracy\nor main metric": mainMetric,
      "Time": (job) => fmt.duration(job.seconds),
      "Whole energy": (job) => [energy(job), covers(job)],
      "Traffic": traffic,
      "Updates lost": (job) => badIf(job.lost_updates, fmt.count(job.lost_updates)),
    }, { key })),
    answer.target && section("Each job to the target", table(jobs.rows, {
      "Job": words(name),
      "Round": (job) => fmt.text(job.to_target.round),
      "Time": (job) => toTarget(job.to_target).time,
      "Whole energy": (job) => toTarget(job.to_target).whole,
      "Energy above idle": (job) => toTarget(job.to_target).aboveIdle,
    }, { key })),
    section("Energy by stage", stagesSideBySide(stages, jobs.rows, "Job", name, key)),
  ];
}

// One figure of every case: its mean, and its difference from the baseline, each over its interval.
function byCase(cases, { name, unit }) {
  const format = FORMATS[unit], own = (one) => one.figures[name];
  const repeated = cases.some((one) => own(one).of > 1), withInterval = repeated ? "\n95% interval" : "";
  return table(cases, {
    Case: words((one) => [one.label, own(one).of > 1 && small(`${own(one).n} of ${own(one).of} repeats`)]),
    [`${repeated ? "Mean" : "Value"}${withInterval}`]: (one) => mean(own(one), format),
    [`Against the baseline${withInterval}`]: cases.some((one) => one.baseline) && ((one) =>
      (one.is_baseline && !one.baseline ? h("span", { class: "note" }, "baseline") : difference(own(one).difference, unit))),
  }, { key: (one) => one.label });
}

function mean({ mean: value, low, high, at_least: bound, why }, format) {
  if (value === null) return [bound === null ? "–" : fmt.atLeast(true, bound, format), small(why)];
  return [format(value), low !== null && small(`${format(low, value)} to ${format(high, value)}`)];
}

// In percent of the baseline's mean. A metric's difference is in its own unit, which for a percentage is points.
function difference(found, unit) {
  if (!found) return "–";
  const relative = found.percent !== null, ends = relative ? [found.percent, found.percent_low, found.percent_high] : [found.mean, found.low, found.high];
  const format = relative ? fmt.percent : unit === "%" ? (value) => value.toFixed(2) : FORMATS[unit];
  const [value, low, high] = ends.map((end) => end !== null && (end > 0 ? "+" : "") + format(end));
  const shown = found.low !== null && (found.low > 0 || found.high < 0);  // its interval leaves out 0
  return [h(shown ? "b" : "span", {}, value, !relative && unit === "%" && " points"), low && small(`${low} to ${high}`)];
}
