// One job: how it went, round by round and board by board, and what it ran with.
import { addressWith } from "../address.js";
import { h } from "../dom.js";
import { energy, meter, savingCards, savingColumn, targetControls, toTarget, traffic } from "../figures.js";
import * as fmt from "../format.js";
import { badIf, boardLink, cards, checkbox, controls, emulated, grid, link, note, search, section, small, state, stateReason, warning } from "../parts.js";
import { plot } from "../plot.js";
import { stagesOfJob, stagesSideBySide } from "../stages.js";
import { pagedTable, table, words } from "../table.js";
import { tree } from "../tree.js";
import { seed, sweepLink } from "./jobs.js";

const SAVINGS = "The whole job's saving counts every joule of every board, against an estimate for the same job under the boards' own "
  + "governors or at top clocks. The training's saving counts only the time from each paced loop's start to its handler's return, "
  + "so it can be negative where a board trains slowly instead of waiting.";

export function jobPage(answer, query) {
  const { job, plots, stages } = answer;
  const other = job.main_metric;
  const settings = Object.entries(job.settings).map(([key, value]) => `${key} ${value}`).join(", ");
  return [
    h("h1", {}, job.name || job.job, " ", state(job), emulated(job)),
    note([job.job, job.began_at && `began ${fmt.moment(job.began_at)}`, settings, seed(job)].filter(Boolean).join(" · "), " ", sweepLink(job)),
    stateReason(job),
    warning(answer.trouble.join(" ")),
    cards("savings", { ...savingCards("job", job), ...savingCards("training", job) }),
    note(SAVINGS),
    cards("totals", {
      "rounds": fmt.count(job.rounds), [other?.name ?? "accuracy"]: other ? fmt.metric(other.value) : fmt.percent(job.accuracy_percent),
      "time": fmt.duration(job.seconds), "whole energy": energy(job),
      "traffic": traffic(job), "late replies": badIf(job.past_deadline, fmt.count(job.past_deadline)),
      "updates lost": badIf(job.lost_updates, fmt.count(job.lost_updates)), ...(job.restarts && { restarts: job.restarts }),
    }),
    note(caveats(job)),
    grid("rounds", plot(plots, "energy_by_round"), plot(plots, "time_by_round")),
    rounds(answer, query),
    events(answer),
    metrics(answer),
    grid("energy", section("Energy by stage", stagesOfJob(stages, job)), plot(plots, "training_by_round"), messages(job), devices(job)),
    boards(answer, query),
    provenance(job),
  ];
}

function provenance({ provenance: facts, boards: count }) {
  const listed = facts.boards?.length;
  return section("What it ran with", Object.keys(facts).length ? tree(facts, ["config", "app"]) : note("Its server did not say."),
    note(listed < count && `This lists ${fmt.count(listed)} of its ${fmt.count(count)} boards. An export has all that are known.`));
}

// What a job's figures leave out, or rest on.
function caveats(job) {
  return [
    job.rounds && job.coverage,
    job.energy_note,
    job.emulated && "Energy from emulated boards is not a measurement.",
    job.unmeasured_note,
    job.note && `Of the whole job's saving: ${job.note}`,
    job.rounds && !job.has_totals && "Its server, of an earlier release, reported no saving for the whole job.",
  ].filter(Boolean).map(fmt.sentence).join(" ");
}

// Why a round was late or lost an update: each node's cause, with a link to that time on its board's page.
function causes(row) {
  const each = row.causes.map((one) => h("div", {},
    one.board ? boardLink(one.board, one.since, one.until) : `Node ${one.node}`, ` ${one.words}`, one.outcome === "used" && " (still used)"));
  const more = [row.more_causes && `And ${fmt.count(row.more_causes)} more.`, row.restarts && "The server was restarted."].filter(Boolean);
  return [each.length ? [each, small(more.join(" "))] : row.cause, small(row.energy_note)];
}

function rounds({ job, rounds: page, target, trouble }, query) {
  const filtered = query.has("only");
  return section("Rounds",
    controls("rounds", h("span", { class: "note" }, "A round's link shows what each node did in it."),
      (trouble.length > 0 || filtered) && checkbox("Only those that went wrong", "only", "late", { "data-filters": true })),
    pagedTable("rounds", page, {
      "Round": words((row) => link(`Round\u00a0${row.round}`, "round", { id: job.job, round: row.round })),
      "Updates used": (row) => badIf(row.lost, `${fmt.count(row.chosen - row.lost)} of ${fmt.count(row.chosen)}`),
      "Late replies": (row) => badIf(row.late, fmt.count(row.late)),
      "Deadline": (row) => fmt.duration(row.deadline),
      "Time": (row) => fmt.duration(row.seconds),
      "Whole energy": (row) => fmt.atLeast(row.lower_bound, row.known_joules),
      [`Metric\n${target.metric}`]: target.metric && ((row) => fmt.text(row.value)),
      "What went wrong": page.rows.some((row) => row.cause || row.energy_note) && words(causes),
    }, { key: (row) => row.round, marked: (row) => row.late || row.lost, empty: filtered ? "None went wrong." : "No round has ended yet." }));
}

function events({ events: page }) {
  return page.total > 0 && section("Events", pagedTable("events", page, {
    "When": words((row) => fmt.moment(row.at)),
    "Board": words((row) => (row.board ? boardLink(row.board, row.at - 60, row.at + 60) : "–")),
    "What happened": words((row) => row.text),
  }));
}

function metrics({ plots, metrics: page, metric_names: names, target, refusal }) {
  if (names.length === 0) return section("Metrics and targets", note("The job has reported no metric."));
  const { time, whole, aboveIdle } = toTarget(target);
  return section("Metrics and targets",
    targetControls(names, target.metric, target.hold, refusal),
    target.goal && [
      cards("target", { "time to the target": time, "whole energy to the target": whole, "energy above idle to the target": aboveIdle }),
      note(target.words),
    ],
    pagedTable("metrics", page, {
      "Metric": words((row) => h("a", { href: addressWith({ metric: row.name, target: null }) }, row.name)),
      ...Object.fromEntries(["First", "Last", "Least", "Greatest"].map((name) => [name, (row) => fmt.text(row[name.toLowerCase()])])),
    }, { key: (row) => row.name }),
    grid("metrics", ["round", "time", "energy", "energy_above_idle"].map((across) => plot(plots, `metric_by_${across}`))));
}

// A row for each kind of message, over all rounds.
function messages(job) {
  const sum = (stage, name) => job.traffic.reduce((total, row) => total + (row.stage === stage ? row[name] : 0), 0);
  const rows = ["train", "evaluate"].flatMap((stage) => Object.entries({ download: "to a node", upload: "reply" }).map(([way, kind]) =>
    ({ kind: `${stage}, ${kind}`, count: sum(stage, `${way}s`), bytes: sum(stage, `${way}_bytes`) })));
  const undone = job.download_bytes + job.upload_bytes - rows.reduce((total, row) => total + row.bytes, 0);
  return section("Messages", table(rows.filter((row) => row.count), {
    "Message": words((row) => row.kind),
    "Count": (row) => fmt.count(row.count),
    "Mean size": (row) => fmt.bytes(row.bytes / row.count),
    "In all": (row) => fmt.bytes(row.bytes),
  }, { empty: "The server has reported none." }),
  note(job.restarts > 0 && undone > 0 && `The job's traffic also has ${fmt.bytes(undone)} of messages that a restart undid.`));
}

function devices(job) {
  return section("Energy-delay product (EDP) of training", table(job.by_device, {
    "Device": words((row) => [row.device, small(row.meter)]),
    "Mean time": (row) => fmt.duration(row.trainings ? row.train_seconds / row.trainings : null),
    "Mean energy": (row) => fmt.joules(row.train_joules && row.train_joules / row.measured_trainings),
    "EDP, J·s": (row) => fmt.figure(row.edp_joule_seconds),
    "EDP of a minibatch, J·s": (row) => fmt.figure(row.batch_edp_joule_seconds),
  }, { empty: "No board has trained yet." }));
}

function boards({ job, boards: page, stages }, query) {
  const live = job.state === "running", key = (row) => row.board;
  const name = (row) => boardLink(row.board, !live && job.began_at, job.seen_at);
  return [
    section("Boards",
      (job.boards > page.limit || query.has("search")) && controls("boards", search("Filter by name or device")),
      pagedTable("boards", page, {
        "Board": words(name),
        "Device\nand its power mode": words((row) => [fmt.text(row.device), emulated(row), small(row.power_mode)]),
        "Its meter covers": words((row) => (row.settled < 0 ? "–" : meter(row))),
        "Late trainings": (row) => badIf(row.late_trainings, `${fmt.count(row.late_trainings)} of ${fmt.count(row.trainings)}`),
        "Training's time": (row) => fmt.duration(row.train_seconds),
        "Training's energy": (row) => fmt.joules(row.train_joules),
        ...savingColumn("training"),
        "Whole energy": (row) => fmt.atLeast(row.gaps, row.joules),
        "Idle power": (row) => fmt.watts(row.idle_watts),
      }, { key, empty: query.has("search") ? "No board matches." : "No board has reported on this job yet." })),
    page.rows.length > 0 && section("Energy by board and stage", stagesSideBySide(stages, page.rows, "Board", name, key),
      note(page.rows.some((row) => !row.has_spans) && "An agent of an earlier release tells only training and evaluation from the rest, "
        + "which is shown as other. Its estimate for top clocks may include a wait.")),
  ];
}
