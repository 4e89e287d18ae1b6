// Energy by stage, as tables and as bars. `stages` come from the collector: each has its colour, and its columns in a row.
import { h } from "./dom.js";
import * as fmt from "./format.js";
import { table, words } from "./table.js";

// The stages that have energy, or time, in any of these jobs or boards.
const present = (stages, rows, unit) => stages.filter((stage) => rows.some((row) => row[stage[unit]]));
const label = (stage) => h("span", { class: "stage" }, h("span", { class: "swatch", style: `background: ${stage.colour}` }), stage.name);

export function legend(stages, rows) {
  return h("div", { key: "legend", class: "controls note" }, present(stages, rows, "joules").map(label));
}

// One bar for a job or a board, with each stage's share of its energy.
export function shareBar(stages, row) {
  const own = present(stages, [row], "joules"), share = (stage) => (100 * row[stage.joules]) / row.joules;
  let reached = 0;
  const stops = own.map((stage) => `${stage.colour} ${reached}% ${(reached += share(stage))}%`);
  const title = own.map((stage) => `${stage.name} ${fmt.percent(share(stage))}`).join(", ");
  return own.length > 0 && h("span", { "class": "shares", "style": `background: linear-gradient(to right, ${stops})`, title, "role": "img", "aria-label": title });
}

const LEAST_SECONDS = 0.3; // of a stage; in less than a sample, its power is that of its neighbours

// A row for each stage of one job.
export function stagesOfJob(stages, job) {
  return table(present(stages, [job], job.joules ? "joules" : "seconds"), {
    "Stage": words(label),
    "Energy": (stage) => fmt.joules(job.joules && job[stage.joules]),
    "Share": (stage) => fmt.percent(job.joules && (100 * job[stage.joules]) / job.joules),
    "Time\non each board": (stage) => fmt.duration(job[stage.seconds] / (job.joules ? job.boards - job.left_out.length : job.boards)),
    "Power": (stage) => fmt.watts(job.joules && job[stage.seconds] >= LEAST_SECONDS ? job[stage.joules] / job[stage.seconds] : null),
  }, { empty: "No round has been measured yet." });
}

// A row for each board or job, which `nameOf` names under `heading`, and a column for each stage. With no meter, a row has times.
export function stagesSideBySide(stages, rows, heading, nameOf, key) {
  const cell = (stage) => (row) => (row.joules ? fmt.joules(row[stage.joules]) : fmt.duration(row[stage.seconds]));
  return [table(rows, {
    [heading]: words(nameOf),
    "Shares": (row) => shareBar(stages, row) || "–",
    ...Object.fromEntries(present(stages, rows, "seconds").map((stage) => [stage.name, cell(stage)])),
  }, { key }), legend(stages, rows)];
}
