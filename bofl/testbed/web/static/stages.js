// Energy by stage, as a table and as bars. The stages and their columns are those of bofl/testbed/timeline.py.
import * as ui from "./parts.js";

// Work on the model is blue or green, the way to it and back is warm, and the rest is grey.
const COLOURS = {
  "start-up": "#e69f00", "loading": "#56b4e9", "training": "#0072b2", "validation": "#009e73", "wrap-up": "#9ad0c2",
  "evaluation": "#cc79a7", "transfer": "#d55e00", "search": "#f0e442", "idle": "#c9d1da", "other": "#777777",
};
const STAGES = Object.entries(COLOURS).map(([name, colour]) =>
  ({ name, colour, joules: `${name.replace("-", "_")}_joules`, seconds: `${name.replace("-", "_")}_seconds` }));

// The stages that have energy, or time, in any of these jobs, rounds or boards.
export const stagesOf = (rows, unit = "joules") => STAGES.filter((stage) => rows.some((row) => row[stage[unit]]));

function box(className, style, ...children) {
  const made = ui.element("span", { className }, ...children);
  Object.assign(made.style, style);
  return made;
}

const label = (stage) => ui.element("span", { className: "stage" }, box("swatch", { background: stage.colour }), stage.name);

// One bar for a job or a board, with each stage's share of its energy.
export function shareBar(row) {
  const stages = stagesOf([row]), share = (stage) => (100 * row[stage.joules]) / row.joules;
  if (stages.length === 0) return "–";
  let reached = 0;
  const stops = stages.map((stage) => `${stage.colour} ${reached}% ${(reached += share(stage))}%`);
  const words = stages.map((stage) => `${stage.name} ${ui.percent(share(stage))}`).join(", ");
  return Object.assign(box("shares", { background: `linear-gradient(to right, ${stops})` }), { title: words, role: "img", ariaLabel: words });
}

export function legend() {
  return ui.element("div", { className: "controls note" }, ...STAGES.map(label));
}

// A row for each stage of one job.
export function jobStages() {
  let job;
  const table = ui.table({
    "Stage": label,
    "Energy": (stage) => ui.joules(job[stage.joules]),
    "Share": (stage) => ui.percent(job.joules && (100 * job[stage.joules]) / job.joules),
    "Time\non each board": (stage) => ui.duration(job[stage.seconds] / (job.joules ? job.boards - job.left_out.length : job.boards)),
    "Power": (stage) => ui.watts(job.joules && job[stage.joules] / job[stage.seconds]),
  }, ["Stage"], "No round has been measured yet."), showRows = table.show;
  table.show = (shown) => showRows(stagesOf([(job = shown)], job.joules ? "joules" : "seconds"));
  return table;
}

// A row for each board or job, which `nameOf` names under `heading`, and a column for each stage. With no meter, a row has times.
export function stagesSideBySide(heading, nameOf) {
  return ui.table((rows) => ({
    [heading]: nameOf,
    "Shares": shareBar,
    ...Object.fromEntries(stagesOf(rows, "seconds").map((stage) =>
      [stage.name, (row) => (row.joules ? ui.joules(row[stage.joules]) : ui.duration(row[stage.seconds]))])),
  }), [heading, "Shares"]);
}
