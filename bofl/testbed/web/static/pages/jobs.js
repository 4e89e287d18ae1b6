// The list of jobs.
import { address } from "../address.js";
import { h } from "../dom.js";
import { covers, energy, jobLink, mainMetric, savingColumn, traffic } from "../figures.js";
import * as fmt from "../format.js";
import { badIf, checkbox, controls, emulated, link, search, small, state } from "../parts.js";
import { legend, shareBar } from "../stages.js";
import { pagedTable, words } from "../table.js";

export const seed = (job) => Number.isInteger(job.sweep?.seed) && `seed ${job.sweep.seed}`;
export const sweepLink = (job) =>
  job.sweep && (job.sweep.repeats > 1 || Object.keys(job.sweep.case ?? {}).length > 0) && link("Compare its sweep", "compare", { id: job.sweep_id });

export function jobsPage({ jobs, stages }, query) {
  const picked = query.getAll("pick"), enough = picked.length > 1;
  const compare = h("a", { "class": "button", "href": enough && address("compare", { id: picked }), "aria-disabled": !enough && "true" },
    enough ? `Compare the ${picked.length} ticked jobs` : "Tick jobs to compare them");
  const name = (job) => h("div", { class: "picked" }, checkbox(null, "pick", job.job, { "aria-label": `Compare ${job.job}` }),
    h("div", {}, jobLink(job), small(job.job), small(seed(job), " ", sweepLink(job))));
  return [
    h("h1", {}, "Jobs"),
    controls("jobs", search("Filter by name, id or sweep"), compare),
    pagedTable("jobs", jobs, {
      "Job": words(name),
      "State\nand its start": words((job) => [state(job), emulated(job), small(fmt.moment(job.began_at))]),
      ...savingColumn("job"),
      ...savingColumn("training"),
      "Rounds": (job) => fmt.count(job.rounds),
      "Boards": (job) => fmt.count(job.boards),
      "Accuracy\nor main metric": mainMetric,
      "Time": (job) => fmt.duration(job.seconds),
      "Energy\nby stage": (job) => [energy(job), shareBar(stages, job), covers(job)],
      "Traffic": traffic,
      "Updates lost": (job) => badIf(job.lost_updates, fmt.count(job.lost_updates)),
    }, {
      key: (job) => job.job,
      empty: query.get("search") ? "No job matches." : "No job has reported yet. Run bofl launch, or set BOFL_COLLECTOR for a Flower server.",
    }),
    legend(stages, jobs.rows),
  ];
}
