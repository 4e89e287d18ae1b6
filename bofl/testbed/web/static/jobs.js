// The list of jobs, one job, and jobs side by side.
import { device, meter } from "./boards.js";
import * as ui from "./parts.js";
import { jobStages, legend, shareBar, stagesOf, stagesSideBySide } from "./stages.js";

const SILENT_SECONDS = 600, MOST_COMPARED = ui.COLOURS.length;
const SAVINGS = "The whole job's saving counts every joule of every board, against an estimate for the same job under the boards' own "
  + "governors or at top clocks. The training's saving counts only the time from each paced loop's start to its handler's return, "
  + "so it can be negative where a board trains slowly instead of waiting.";
const AUTO = "Under \"auto\", an update after the deadline is still used.";
const TO_ACCURACY = "Time and energy to accuracy run until the target has held for three evaluations, and that energy is the part above idle power.";

const jobLink = (job) => ui.link(job.name ?? job.job, "job", { id: job.job });
const settings = (job) => Object.entries(job.settings).map(([key, value]) => `${key} ${value}`).join(", ");
const energy = (job) => (job.joules && job.lower_bound ? "≥ " : "") + ui.joules(job.joules);
// What the energy covers, in a few words. The whole sentence shows on hovering.
const covers = (job) => ui.element("small", { title: job.coverage }, [
  job.unlike_meters ? "unlike meters" : job.covers, job.left_out.length && `${job.left_out.length} left out`,
].filter(Boolean).join(", "));
const state = (job, now) => job.outcome ?? (now - job.seen_at > SILENT_SECONDS ? "silent" : "running");
const column = (job, name) => job.by_round.map((row) => row[name]);
const scaled = (values, factor) => values.map((value) => (value === null ? null : value * factor));
// Apps report accuracy as a share or in percent.
const percentFactor = (job) => (column(job, "accuracy").some((value) => value > 1) ? 1 : 100);
const toTarget = (job, format, name) => (job.target !== null && job.round_at_target === null ? "not reached" : format(job[name]));
const energyToTarget = (job) => (job.joules_to_accuracy && (job.unmeasured_nodes || job.left_out.length) ? "≥ " : "") + toTarget(job, ui.joules, "joules_to_accuracy");
const traffic = (job) => ui.bytes(job.download_bytes === null ? null : job.download_bytes + job.upload_bytes);
const roundAxis = (...jobs) => ({ xaxis: ui.axis("Round", { dtick: Math.ceil(Math.max(1, ...jobs.map((job) => job.rounds)) / 10) }) });

function accuracyTrace(job, across, factor, more = {}) {
  return {
    name: job.name ?? job.job, x: scaled(column(job, across), factor), y: scaled(column(job, "accuracy"), percentFactor(job)),
    text: column(job, "round").map((round) => `round ${round}`), mode: "lines+markers", connectgaps: true, ...more,
  };
}

// A row for each kind of message, over all rounds.
function messageRows(job) {
  const sum = (stage, name) => job.traffic.reduce((total, row) => total + (row.stage === stage ? row[name] : 0), 0);
  return ["train", "evaluate"].flatMap((stage) => Object.entries({ download: "to a node", upload: "reply" }).map(([way, words]) =>
    ({ kind: `${stage}, ${words}`, count: sum(stage, `${way}s`), bytes: sum(stage, `${way}_bytes`) }))).filter((row) => row.count);
}

// What a job's figures leave out, or rest on.
function caveats(job) {
  return [
    job.by_board.some((board) => board.emulated) && "Energy from emulated boards is not a measurement.",
    job.unmeasured_nodes && `Energy leaves out at least ${job.unmeasured_nodes} nodes, which have sent no data.`,
    job.note && `Of the whole job's saving: ${job.note.replace(/\.$/, "")}.`,
    job.rounds && !job.has_totals && "Its server, of an earlier release, reported no saving for the whole job.",
    job.by_board.some((board) => !board.has_spans) && "An agent of an earlier release tells only training and evaluation from the rest, "
      + "which is shown as other. Its estimate for top clocks may include a wait.",
  ].filter(Boolean).join(" ");
}

const accuracyPlot = (title) => ui.plot(330, { xaxis: ui.axis(title, { rangemode: "tozero" }), yaxis: ui.axis("Accuracy (%)") });

function targetField(page, query) {
  const field = ui.element("input", { type: "number", min: 0, step: "any", placeholder: "e.g. 0.9", value: query.get("target") ?? "" });
  field.onchange = () => {
    query.set("target", field.value);
    location.hash = ui.address(page, query);
  };
  return ui.element("label", { className: "controls" }, "Target accuracy, as the app reports it:", field);
}

export function jobsPage(main) {
  let now;
  const picked = new Set(), compare = ui.element("button", { disabled: true }, "Compare the ticked jobs");
  compare.onclick = () => (location.hash = ui.address("compare", [...picked].map((id) => ["id", id])));
  const tick = (job) => ui.element("input", {
    type: "checkbox", ariaLabel: "Compare", checked: picked.has(job.job),
    onchange: ({ target }) => {
      target.checked ? picked.add(job.job) : picked.delete(job.job);
      compare.disabled = picked.size < 2;
    },
  });
  const jobs = ui.table({
    "": tick,
    "Job": (job) => ui.withSmall(jobLink(job), job.job),
    ...ui.savingColumn("job"),
    ...ui.savingColumn("training"),
    "State\nand its start": (job) => ui.withSmall(ui.badIf(job.outcome === "failed", state(job, now)), ui.moment(job.began_at)),
    "Rounds": (job) => job.rounds,
    "Boards": (job) => job.boards,
    "Accuracy": (job) => ui.accuracy(job.accuracy),
    "Time": (job) => ui.duration(job.seconds),
    "Energy\nby stage": (job) => ui.element("div", {}, energy(job), job.joules ? shareBar(job) : "", covers(job)),
    "Traffic": traffic,
    "Updates lost": (job) => ui.badIf(job.lost_updates, ui.text(job.lost_updates)),
  }, ["", "Job", "State\nand its start"], "No job has reported yet. Run bofl launch, or set BOFL_COLLECTOR for a Flower server.");
  main.append(ui.element("h1", {}, "Jobs"), ui.element("div", { className: "controls" }, compare), jobs, legend());
  return async () => {
    const answer = await ui.ask("jobs");
    now = answer.now;
    jobs.show(answer.jobs);
  };
}

export function jobPage(main, query) {
  let span;
  const title = ui.element("h1", {}, query.get("id") ?? ""), about = ui.note("Waiting for the job to report.");
  const savings = ui.cards("savings"), totals = ui.cards(), coverage = ui.note(), toAccuracy = ui.cards(), stages = jobStages();
  const gain = accuracyPlot("Energy so far (kJ)");
  const spent = ui.plot(330, { barmode: "stack", yaxis: ui.axis("Energy of the boards (J)") });
  const trained = ui.plot(330, { yaxis: ui.axis("Energy of the boards (J)") });
  const messages = ui.table({
    "Message": (row) => row.kind,
    "Count": (row) => row.count,
    "Mean size": (row) => ui.bytes(row.bytes / row.count),
    "In all": (row) => ui.bytes(row.bytes),
  }, ["Message"], "The server has reported none.");
  const times = ui.plot(330, { barmode: "stack", yaxis: ui.axis("Time (s)", { rangemode: "tozero" }) });
  const devices = ui.table({
    "Device": (row) => ui.withSmall(row.device, row.meter ?? ""),
    "Mean time": (row) => ui.duration(row.trainings ? row.train_seconds / row.trainings : null),
    "Mean energy": (row) => ui.joules(row.train_joules && row.train_joules / row.measured_trainings),
    "EDP, J·s": (row) => ui.figure(row.edp_joule_seconds),
    "EDP of a minibatch, J·s": (row) => ui.figure(row.batch_edp_joule_seconds),
  }, ["Device"]);
  const boardLink = (row) => ui.link(row.board, "board", { name: row.board, ...span }), boardStages = stagesSideBySide("Board", boardLink);
  const boards = ui.table({
    "Board": boardLink,
    "Device": device,
    "Its meter covers": (row) => (row.settled < 0 ? "–" : meter(row)),
    "Rounds": (row) => row.trainings,
    "Late": (row) => ui.badIf(row.late_trainings, row.late_trainings),
    "Training's time": (row) => ui.duration(row.train_seconds),
    "Training's energy\nwith validation and wrap-up": (row) => ui.joules(row.train_joules),
    ...ui.savingColumn("training"),
    "Whole energy": (row) => (row.gaps && row.joules ? "≥ " : "") + ui.joules(row.joules),
    "Idle power": (row) => ui.watts(row.idle_watts),
  }, ["Board", "Device", "Its meter covers"], "No board has reported on this job yet.");
  const pair = (...parts) => ui.element("div", { className: "pair" }, ...parts);
  main.append(title, about, savings, ui.note(SAVINGS), totals, coverage, targetField("job", query),
    ...(query.get("target") ? [toAccuracy, ui.note(TO_ACCURACY)] : []),
    pair(ui.section("Energy by stage", stages), ui.section("Energy by round", spent)),
    pair(ui.section("Training against the baselines", trained), ui.section("Time by round", times, ui.note(AUTO))),
    pair(ui.section("Accuracy against energy", gain),
      ui.element("div", {}, ui.section("Messages", messages), ui.section("Energy-delay product (EDP) of training", devices))),
    ui.section("Boards", boards), ui.section("Energy by board and stage", boardStages, legend()));

  return async () => {
    const job = await ui.ask("job", Object.fromEntries(query)), rounds = column(job, "round");
    span = job.outcome ? { until: Math.ceil(job.seen_at), seconds: Math.ceil(job.seen_at - job.began_at) } : {};
    title.textContent = job.name ?? job.job;
    about.textContent = `${job.job}, ${state(job, job.now)}. ${settings(job)}. ${caveats(job)}`;
    savings.show({ ...ui.savingCards("job", job), ...ui.savingCards("training", job) });
    totals.show({
      "rounds": job.rounds, "accuracy": ui.accuracy(job.accuracy), "time": ui.duration(job.seconds), "energy": energy(job),
      "traffic": traffic(job), "late replies": ui.text(job.past_deadline), "updates lost": ui.text(job.lost_updates),
    });
    coverage.textContent = job.rounds ? job.coverage : "";
    toAccuracy.show({ "time to accuracy": toTarget(job, ui.duration, "seconds_to_accuracy"), "energy to accuracy": energyToTarget(job) });
    messages.show(messageRows(job));
    stages.show(job);
    boardStages.show(job.by_board);
    for (const row of job.by_round) row.other_seconds = row.seconds - (row.reply_seconds ?? 0);
    devices.show(job.by_device);
    boards.show(job.by_board);
    const bar = (name, key, color) => ({ name, type: "bar", x: rounds, y: column(job, key), marker: { color } });
    const dash = (name, key, color) =>
      ({ name, x: rounds, y: column(job, key), mode: "markers", marker: { symbol: "line-ew-open", size: 14, color, line: { width: 2 } } });
    await gain.show([accuracyTrace(job, "total_joules", 1e-3)], { showlegend: false });
    await spent.show(stagesOf(job.by_round).map((stage) => bar(stage.name, stage.joules, stage.colour)), roundAxis(job));
    await trained.show([bar("measured", "train_joules", "#a9cfe8"), dash("under the governors", "governors_joules", ui.COLOURS[1]),
      dash("at top clocks", "top_joules", "#1d2430")], roundAxis(job));
    await times.show([bar("send to last update", "reply_seconds", ui.COLOURS[5]), bar("the rest", "other_seconds", "#c9d1da"),
      dash("deadline", "deadline", "#b3261e")], roundAxis(job));
  };
}

export function comparePage(main, query) {
  const byEnergy = accuracyPlot("Energy so far (kJ)"), byTime = accuracyPlot("Time so far (min)");
  const byRound = ui.plot(330, { yaxis: ui.axis("Energy of the boards (J)", { rangemode: "tozero" }) });
  const figures = ui.table({
    "Job": jobLink,
    ...ui.savingColumn("job"),
    ...ui.savingColumn("training"),
    "Rounds": (job) => job.rounds,
    "Accuracy": (job) => ui.accuracy(job.accuracy),
    "Time": (job) => ui.duration(job.seconds),
    "Energy": (job) => ui.element("div", {}, energy(job), covers(job)),
    "Traffic": traffic,
    "Updates lost": (job) => ui.text(job.lost_updates),
    "Time to accuracy": (job) => toTarget(job, ui.duration, "seconds_to_accuracy"),
    "Energy to accuracy": energyToTarget,
  }, ["Job"], "Tick the jobs to compare under Jobs.");
  const stages = stagesSideBySide("Job", jobLink), coverage = ui.note();
  const ids = query.getAll("id"), tooMany = ids.length > MOST_COMPARED ? ` Only the first ${MOST_COMPARED} jobs are shown.` : "";
  main.append(ui.element("h1", {}, "Jobs side by side"), targetField("compare", query), figures, coverage, ui.note(`${SAVINGS} ${TO_ACCURACY}${tooMany}`),
    ui.section("Energy by stage", stages, legend()),
    ui.element("div", { className: "pair" }, ui.section("Accuracy against energy", byEnergy), ui.section("Accuracy against time", byTime)),
    ui.section("Energy by round", byRound));

  return async () => {
    const answers = await Promise.allSettled(ids.slice(0, MOST_COMPARED).map((id) => ui.ask("job", { id, target: query.get("target") })));
    const jobs = answers.flatMap((answer) => answer.value ?? []);  // a sweep's later jobs have yet to start
    if (answers.length && !jobs.length) throw answers[0].reason;
    figures.show(jobs);
    const alike = new Set(jobs.map((job) => job.coverage)).size <= 1;
    coverage.textContent = alike ? jobs[0]?.coverage ?? "" : jobs.map((job) => `${job.name ?? job.job}: ${job.coverage}`).join(" ");
    stages.show(jobs);
    await byEnergy.show(jobs.map((job) => accuracyTrace(job, "total_joules", 1e-3)));
    await byTime.show(jobs.map((job) => accuracyTrace(job, "total_seconds", 1 / 60)));
    await byRound.show(jobs.map((job) => ({ name: job.name ?? job.job, x: column(job, "round"), y: column(job, "joules"), mode: "lines+markers" })),
      roundAxis(...jobs));
  };
}
