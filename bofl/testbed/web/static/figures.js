// Figures and controls that several pages show alike.
import * as fmt from "./format.js";
import { controls, field, link, select, small, warning } from "./parts.js";

// A saving against each baseline, as cards or as one column. `of` is "job" or "training", as in bofl/figures/savings.py.
const SAVINGS = { job: "Whole job's saving", training: "Training's saving" }, BASELINES = { governors: "governors", top: "top clocks" };
const savings = (of, row) => Object.entries(BASELINES).map(([key, baseline]) => [baseline, fmt.percent(row[`${of}_saving_${key}_percent`])]);
export const savingCards = (of, row) =>
  Object.fromEntries(savings(of, row).map(([baseline, saved]) => [`${SAVINGS[of].toLowerCase()} vs ${baseline}`, saved]));
export const savingColumn = (of) =>
  ({ [`${SAVINGS[of]}\nvs governors / top clocks`]: (row) => savings(of, row).map(([, saved]) => saved).join(" / ") });

export const jobLink = (job, text = job.name || job.job) => link(text, "job", { id: job.job });
export const energy = (job) => fmt.atLeast(job.lower_bound, job.joules);
export const mainMetric = ({ accuracy_percent: accuracy, main_metric: other }) => (other ? [fmt.metric(other.value), small(other.name)] : fmt.percent(accuracy));
export const traffic = (job) => fmt.bytes(job.download_bytes === null ? null : job.download_bytes + job.upload_bytes);
export const meter = (board) => board.meter ?? "no meter";

// What a job's energy covers, in a few words.
export const covers = (job) =>
  small([job.unlike_meters ? "unlike meters" : job.covers, job.left_out.length && `${fmt.count(job.left_out.length)} left out`].filter(Boolean).join(", "));

// The fields for a target, and why what they hold cannot be used.
export function targetControls(metrics, metric, hold, refusal, ...more) {
  const choices = [...new Set([...metrics, metric].filter(Boolean))].map((name) => [name, name]);
  return [controls("target",
    select("Metric", "metric", choices, metric),
    field("Target", "target", { placeholder: "95% or <0.3", size: 11 }),
    field("Evaluations in a row", "hold", { placeholder: hold, size: 3, inputmode: "numeric" }), more),
  warning(refusal && fmt.sentence(refusal))];
}

// The time and both energies that a job took to its target, by name.
export function toTarget(result) {
  const shown = (text) => (result.state === "reached" ? text : result.state === "not reached" ? "not reached" : "–");
  return {
    time: shown(fmt.duration(result.seconds)),
    whole: shown(fmt.atLeast(result.lower_bound, result.joules)),
    aboveIdle: shown(fmt.atLeast(result.lower_bound, result.joules_above_idle)),
  };
}
