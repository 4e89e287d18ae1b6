// The list of jobs, one job, and jobs side by side.
import { device } from "./boards.js";
import * as ui from "./parts.js";

const SILENT_SECONDS = 600, MOST_COMPARED = ui.COLOURS.length;
const MEANINGS = "Energy is every board's over whole rounds: training, evaluation and waiting. The saving compares training energy "
  + "with an estimate for top clocks, plus their idle wait where a board slowed down to fill it. "
  + "Under \"auto\", an update after the deadline is still used. "
  + "Time and energy to accuracy run until the target has held for three evaluations, and that energy is the part above idle power.";

const jobLink = (job) => ui.link(job.name ?? job.job, "job", { id: job.job });
const settings = (job) => Object.entries(job.settings).map(([key, value]) => `${key} ${value}`).join(", ");
const energy = (job) => (job.joules && job.lower_bound ? "≥ " : "") + ui.joules(job.joules);
const state = (job, now) => job.outcome ?? (now - job.seen_at > SILENT_SECONDS ? "silent" : "running");
const column = (job, name) => job.by_round.map((row) => row[name]);
const scaled = (values, factor) => values.map((value) => (value === null ? null : value * factor));
// Apps report accuracy as a share or in percent.
const percentFactor = (job) => (column(job, "accuracy").some((value) => value > 1) ? 1 : 100);
const toTarget = (job, format, name) => (job.target !== null && job.round_at_target === null ? "not reached" : format(job[name]));
const energyToTarget = (job) => (job.joules_to_accuracy && job.unmeasured_nodes ? "≥ " : "") + toTarget(job, ui.joules, "joules_to_accuracy");
const roundAxis = (...jobs) => ({ xaxis: ui.axis("Round", { dtick: Math.ceil(Math.max(1, ...jobs.map((job) => job.rounds)) / 10) }) });

function accuracyTrace(job, across, factor, more = {}) {
  return {
    name: job.name ?? job.job, x: scaled(column(job, across), factor), y: scaled(column(job, "accuracy"), percentFactor(job)),
    text: column(job, "round").map((round) => `round ${round}`), mode: "lines+markers", connectgaps: true, ...more,
  };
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
    "Job": jobLink,
    "Id": (job) => job.job,
    "Began": (job) => ui.moment(job.began_at),
    "State": (job) => ui.badIf(job.outcome === "failed", state(job, now)),
    "Rounds": (job) => job.rounds,
    "Boards": (job) => job.boards,
    "Accuracy": (job) => ui.accuracy(job.accuracy),
    "Time": (job) => ui.duration(job.seconds),
    "Energy": energy,
    "Updates lost": (job) => ui.badIf(job.lost_updates, ui.text(job.lost_updates)),
  }, ["", "Job", "Id", "Began", "State"], "No job has reported yet. Run bofl launch, or set BOFL_COLLECTOR for a Flower server.");
  main.append(ui.element("h1", {}, "Jobs"), ui.element("div", { className: "controls" }, compare), jobs);
  return async () => {
    const answer = await ui.ask("jobs");
    now = answer.now;
    jobs.show(answer.jobs);
  };
}

export function jobPage(main, query) {
  let span;
  const title = ui.element("h1", {}, query.get("id") ?? ""), about = ui.note("Waiting for the job to report."), totals = ui.cards();
  const gain = accuracyPlot("Energy so far (kJ)");
  const spent = ui.plot(330, { barmode: "stack", yaxis: ui.axis("Energy of all boards (J)") });
  const times = ui.plot(330, { barmode: "stack", yaxis: ui.axis("Time (s)", { rangemode: "tozero" }) });
  const devices = ui.table({
    "Device": (row) => row.device,
    "Mean time": (row) => ui.duration(row.trainings ? row.train_seconds / row.trainings : null),
    "Mean energy": (row) => ui.joules(row.train_joules && row.train_joules / row.trainings),
    "EDP, J·s": (row) => ui.figure(row.edp_joule_seconds),
    "EDP of a minibatch, J·s": (row) => ui.figure(row.batch_edp_joule_seconds),
  }, ["Device"]);
  const boards = ui.table({
    "Board": (row) => ui.link(row.board, "board", { name: row.board, ...span }),
    "Device": device,
    "Rounds": (row) => row.trainings,
    "Late": (row) => ui.badIf(row.late_trainings, row.late_trainings),
    "Training energy": (row) => ui.joules(row.train_joules),
    "Saving vs top clocks": (row) => ui.percent(row.saving_percent),
    "Whole energy": (row) => (row.gaps && row.joules ? "≥ " : "") + ui.joules(row.joules),
    "Idle power": (row) => ui.watts(row.idle_watts),
  }, ["Board", "Device"], "No board has reported on this job yet.");
  const pair = (...parts) => ui.element("div", { className: "pair" }, ...parts);
  main.append(title, about, totals, targetField("job", query), ui.note(MEANINGS),
    pair(ui.section("Accuracy against energy", gain), ui.section("Energy by round", spent)),
    pair(ui.section("Time by round", times), ui.section("Energy-delay product (EDP) of training", devices)),
    ui.section("Boards", boards));

  return async () => {
    const job = await ui.ask("job", Object.fromEntries(query)), rounds = column(job, "round");
    const emulated = job.by_board.some((board) => board.emulated) ? " Energy from emulated boards is not a measurement." : "";
    const unmeasured = job.unmeasured_nodes ? ` Energy leaves out at least ${job.unmeasured_nodes} nodes, which have sent no data.` : "";
    span = job.outcome ? { until: Math.ceil(job.seen_at), seconds: Math.ceil(job.seen_at - job.began_at) } : {};
    title.textContent = job.name ?? job.job;
    about.textContent = `${job.job}, ${state(job, job.now)}. ${settings(job)}.${emulated}${unmeasured}`;
    totals.show({
      "rounds": job.rounds, "accuracy": ui.accuracy(job.accuracy), "time": ui.duration(job.seconds), "energy": energy(job),
      "saving vs top clocks": ui.percent(job.saving_percent), "updates lost": ui.text(job.lost_updates),
      ...(job.target === null ? {} : {
        "time to accuracy": toTarget(job, ui.duration, "seconds_to_accuracy"),
        "energy to accuracy": energyToTarget(job),
      }),
    });
    for (const row of job.by_round) row.other_seconds = row.seconds - (row.reply_seconds ?? 0);
    devices.show(job.by_device);
    boards.show(job.by_board);
    const bar = (name, key, color) => ({ name, type: "bar", x: rounds, y: column(job, key), marker: { color } });
    const dash = (name, key, color) =>
      ({ name, x: rounds, y: column(job, key), mode: "markers", marker: { symbol: "line-ew-open", size: 14, color, line: { width: 2 } } });
    await gain.show([accuracyTrace(job, "total_joules", 1e-3)], { showlegend: false });
    await spent.show([bar("training", "train_joules", ui.COLOURS[0]), bar("evaluation", "evaluate_joules", ui.COLOURS[4]),
      bar("waiting", "wait_joules", "#c9d1da"), dash("estimate for top clocks", "top_joules", "#1d2430")], roundAxis(job));
    await times.show([bar("send to last update", "reply_seconds", ui.COLOURS[5]), bar("the rest", "other_seconds", "#c9d1da"),
      dash("deadline", "deadline", "#b3261e")], roundAxis(job));
  };
}

export function comparePage(main, query) {
  const byEnergy = accuracyPlot("Energy so far (kJ)"), byTime = accuracyPlot("Time so far (min)");
  const byRound = ui.plot(330, { yaxis: ui.axis("Energy of all boards (J)", { rangemode: "tozero" }) });
  const figures = ui.table({
    "Job": jobLink,
    "Rounds": (job) => job.rounds,
    "Accuracy": (job) => ui.accuracy(job.accuracy),
    "Time": (job) => ui.duration(job.seconds),
    "Energy": energy,
    "Saving vs top clocks": (job) => ui.percent(job.saving_percent),
    "Updates lost": (job) => ui.text(job.lost_updates),
    "Time to accuracy": (job) => toTarget(job, ui.duration, "seconds_to_accuracy"),
    "Energy to accuracy": energyToTarget,
  }, ["Job"], "Tick the jobs to compare under Jobs.");
  const ids = query.getAll("id"), tooMany = ids.length > MOST_COMPARED ? ` Only the first ${MOST_COMPARED} jobs are shown.` : "";
  main.append(ui.element("h1", {}, "Jobs side by side"), targetField("compare", query), figures, ui.note(MEANINGS + tooMany),
    ui.element("div", { className: "pair" }, ui.section("Accuracy against energy", byEnergy), ui.section("Accuracy against time", byTime)),
    ui.section("Energy by round", byRound));

  return async () => {
    const answers = await Promise.allSettled(ids.slice(0, MOST_COMPARED).map((id) => ui.ask("job", { id, target: query.get("target") })));
    const jobs = answers.flatMap((answer) => answer.value ?? []);  // a sweep's later jobs have yet to start
    if (answers.length && !jobs.length) throw answers[0].reason;
    figures.show(jobs);
    await byEnergy.show(jobs.map((job) => accuracyTrace(job, "total_joules", 1e-3)));
    await byTime.show(jobs.map((job) => accuracyTrace(job, "total_seconds", 1 / 60)));
    await byRound.show(jobs.map((job) => ({ name: job.name ?? job.job, x: column(job, "round"), y: column(job, "joules"), mode: "lines+markers" })),
      roundAxis(...jobs));
  };
}
