// The fleet, and one board.
import * as ui from "./parts.js";

const QUIET_SECONDS = 90;  // as in bofl/telemetry/sender.py
const SPANS = { "5 minutes": 300, "hour": 3600, "day": 86400, "week": 604800 };
const SHADES = { training: "rgba(0, 114, 178, 0.13)", evaluation: "rgba(230, 159, 0, 0.35)" };
const KNOB_NAMES = new Map([["cpu", "CPU"], ["gpu", "GPU"], ["emc", "Memory"], ["mem", "Memory"]]);

// How to show the knob in a column such as gpu_hz, which is its name and its unit.
function knob(column) {
  const [, name, unit] = column.match(/(.*)_(.*)/), clock = unit === "hz";
  const level = ({ knobs }) => (clock && knobs[column] ? Math.round(knobs[column] / 1e6) : knobs[column]);
  const [, kind, which] = name.match(/([a-z]*)_?(.*)/);  // such as cpu_little, or gpu1 for a second card
  return { name: KNOB_NAMES.has(kind) ? `${KNOB_NAMES.get(kind)} ${which}`.trim() : name, unit: clock ? "MHz" : unit, clock, level };
}
const knobsOf = (rows) => [...new Set(rows.flatMap((row) => Object.keys(row.knobs)))].map(knob);
const levels = (row) => knobsOf([row]).map(({ name, unit, level }) => `${name} ${ui.text(level(row))} ${unit}`);
const unbroken = (words) => words.replaceAll(" ", "\u00a0");

export const meter = (row) => row.meter ?? "no meter";
export const device = (board) => ui.text(board.device) + (board.emulated ? " (emulated)" : "");

export function fleetPage(main) {
  let now;
  const quiet = (board) => now - board.seen_at > QUIET_SECONDS;
  const current = (board) => now - board.sampled_at < QUIET_SECONDS;  // a backlog's samples are not
  const filter = ui.element("input", { type: "search", placeholder: "Filter by name, device or task", size: 30 });
  const totals = ui.cards(), coverage = ui.note(), boards = ui.table({
    "Board": (board) => ui.link(board.board, "board", { name: board.board }),
    "Device\nand its knobs": (board) => ui.withSmall(device(board), current(board) ? levels(board).map(unbroken).join(", ") : ""),
    "Task": (board) => ui.text(board.task),
    "Phase": (board) => ui.text(board.phase),
    "Power\nand what it covers": (board) => ui.withSmall(ui.watts(current(board) ? board.watts : null), board.covers ?? meter(board)),
    "CPU load": (board) => ui.percent(current(board) ? board.cpu_percent : null),
    ...ui.savingColumn("training"),
    "Late rounds": (board) => ui.badIf(board.late_rounds, `${board.late_rounds} of ${board.rounds}`),
    "Last seen": (board) => ui.badIf(quiet(board), now - board.seen_at > 5 ? `${ui.duration(now - board.seen_at)} ago` : "now"),
  }, ["Board", "Device\nand its knobs", "Task", "Phase"], "No board to show. Set collector in each agent's settings, or run bofl launch.");
  main.append(ui.element("h1", {}, "Fleet"), totals, coverage, ui.element("div", { className: "controls" }, filter), boards);

  async function update() {
    const fleet = await ui.ask("fleet");
    now = fleet.now;
    const reporting = fleet.boards.filter((board) => !quiet(board));
    const sum = (rows, name) => rows.reduce((total, row) => total + row[name], 0);
    totals.show({
      "boards reporting": `${reporting.length} of ${fleet.boards.length}`,
      "their power": ui.watts(fleet.power.watts),
      "records lost": sum(fleet.boards, "lost_records"),
    });
    coverage.textContent = fleet.power.watts ? fleet.power.coverage : "";
    const wanted = filter.value.toLowerCase();
    boards.show(fleet.boards.filter((one) => `${one.board} ${one.device} ${one.task}`.toLowerCase().includes(wanted)));
  }
  filter.oninput = update;
  return update;
}

export function boardPage(main, query) {
  const asked = Object.fromEntries(query), { name } = asked;
  const about = ui.note(), totals = ui.cards(), choice = ui.element("select", { ariaLabel: "Task" });
  const history = ui.plot(620);
  const front = ui.plot(360, { xaxis: ui.axis("Time of a minibatch (s)"), yaxis: ui.axis("Energy of a minibatch (J)") });
  const frontSection = ui.section("Pareto front", choice, front);
  const trainings = ui.table({
    "Ended": (row) => ui.moment(row.ended_at),
    "Job": (row) => (row.job ? ui.link(row.job, "job", { id: row.job }) : "–"),
    "Round": (row) => ui.text(row.round),
    "Phase": (row) => ui.text(row.phase),
    "Time": (row) => ui.badIf(row.late, ui.duration(row.ended_at - row.began_at) + (row.late ? ", late" : "")),
    "Allowed": (row) => ui.duration(row.deadline),
    "Energy": (row) => ui.withSmall(ui.joules(row.joules), row.meter ?? ""),
    "Under the governors": (row) => ui.joules(row.governors_joules),
    "At top clocks": (row) => ui.joules(row.top_joules),
    "Note": (row) => ui.element("span", { title: row.reason ?? "" }, row.reason ?? ""),
  }, ["Ended", "Job", "Phase", "Note"], "No training in this time.");
  const messages = ui.table({
    "Ended": (row) => ui.moment(row.ended_at),
    "Round": (row) => row.round,
    "Handler": (row) => row.stage,
    "Outcome": (row) => (row.returned === null || row.returned ? ui.text(row.outcome) : ui.badIf(true, "did not return")),
    "Time": (row) => ui.duration(row.ended_at - row.began_at),
    "Energy": (row) => ui.joules(row.joules),
    "Message": (row) => ui.bytes(row.download_bytes),
    "Reply": (row) => ui.bytes(row.upload_bytes),
  }, ["Ended", "Handler", "Outcome"], "No Flower message in this time.");
  const spans = Object.entries(SPANS).map(([words, seconds]) => ui.link(words, "board", { name, seconds }));
  main.append(ui.element("h1", {}, name ?? ""), about, totals,
    ui.element("div", { className: "controls" }, "Last:", ...spans, ui.element("span", { className: "note" }, "Drag to zoom in.")),
    history, frontSection, ui.section("Rounds in this time", trainings), ui.section("Messages in this time", messages));

  async function update() {
    const board = await ui.ask("board", asked), first = !history.data;
    about.textContent = `${device(board)}. ${board.meter ? `Its meter covers ${board.meter}` : "It has no meter, so its energy is unknown"}. Last seen ${ui.moment(board.seen_at)}.`;
    totals.show({
      "last power": ui.watts(board.watts),
      "idle power": ui.watts(board.idle_watts),
      "phase": ui.text(board.phase),
      ...ui.savingCards("training", board),
      "late rounds": `${board.late_rounds} of ${board.rounds}`,
    });
    await showHistory(history, board);
    if (first) history.on("plotly_relayout", (change) => zoom(name, change));
    trainings.show(board.trainings.slice(0, 50));
    messages.show(board.messages.slice(0, 100));
    frontSection.hidden = board.fronts.length === 0;
    const labels = board.fronts.map((one) => `${one.task} (${one.policy})`), chosen = Math.max(0, labels.indexOf(choice.value));
    if (labels.join() !== [...choice.options].map((one) => one.value).join()) {
      choice.replaceChildren(...labels.map((label, index) => new Option(label, label, false, index === chosen)));
    }
    if (labels.length) await front.show(frontTraces(board.fronts[chosen].points));
  }
  choice.onchange = update;
  return update;
}

const date = (at) => new Date(1000 * at);

function zoom(name, change) {
  const [since, until] = [0, 1].map((end) => Date.parse(change[`xaxis.range[${end}]`]?.replace(" ", "T")) / 1000);
  if (until > since) location.hash = ui.address("board", { name, until, seconds: until - since });
}

// Panels over one time axis: power, then the knobs of each unit, then load. Rounds are shaded across them all.
function showHistory(plot, board) {
  const { series } = board, x = series.map((point) => date(point.at)), knobs = knobsOf(series);
  const line = (name, panel, valueOf, style) => ({ name, panel, x, y: series.map((point) => valueOf(point) ?? null), style });
  const rails = [...new Set(series.flatMap((point) => Object.keys(point.rails)))];
  const lines = [
    ...rails.map((name, index) => line(name, "Power (W)", (point) => point.rails[name],
      { width: 1, color: ui.COLOURS[3 + (index % 4)], dash: index < 4 ? "solid" : "dash" })),
    line(board.meter ?? "power", "Power (W)", (point) => point.watts, { width: 2, color: "#1d2430" }),
    ...knobs.map(({ name, unit, clock, level }, index) =>
      line(name + (clock ? " clock" : ""), `${clock ? "Clocks" : "Knobs"} (${unit})`, level, { color: ui.COLOURS[index % ui.COLOURS.length], shape: "vh" })),
    line("CPU load", "Load (%), °C", (point) => point.cpu_percent, { color: ui.COLOURS[0], dash: "dot" }),
    line("GPU load", "Load (%), °C", (point) => point.gpu_percent, { color: ui.COLOURS[1], dash: "dot" }),
    line("temperature", "Load (%), °C", (point) => point.celsius, { color: "#b3261e" }),
  ].filter(({ y }) => y.length === 0 || y.some((value) => value !== null));  // a board may have no meter, GPU or thermometer
  const panels = [...new Set(lines.map((one) => one.panel))], suffix = (panel) => (panel === panels[0] ? "" : panels.indexOf(panel) + 1);
  const shade = (fillcolor) => (row) => ({
    type: "rect", x0: date(row.began_at), x1: date(row.ended_at), yref: "paper", y0: 0, y1: 1,
    fillcolor, line: { width: 0 }, layer: "below",
  });
  return plot.show([
    ...lines.map(({ panel, style, ...trace }) => ({ ...trace, yaxis: `y${suffix(panel)}`, mode: "lines", line: { width: 1.3, ...style } })),
    ...Object.entries(SHADES).map(([name, color]) =>
      ({ name, x: [null], y: [null], mode: "markers", marker: { symbol: "square", size: 14, color } })),
  ], {
    grid: { rows: panels.length, columns: 1, ygap: 0.15 },
    ...Object.fromEntries(panels.map((panel) => [`yaxis${suffix(panel)}`, ui.axis(panel, { rangemode: "tozero", fixedrange: true })])),
    shapes: [...board.trainings.map(shade(SHADES.training)), ...board.evaluations.map(shade(SHADES.evaluation))],
    xaxis: ui.axis("", { type: "date", range: [date(board.since), date(board.until)] }),
    hovermode: "x unified",
  });
}

function frontTraces(points) {
  const rows = [...points].sort((one, other) => one.seconds - other.seconds);
  const governors = rows.filter((row) => Object.keys(row.knobs).length === 0);  // the setting that sets no knob
  const sum = (row) => Object.values(row.knobs).reduce((total, level) => total + level, 0);  // the top setting's is the largest
  const top = rows.reduce((best, row) => (sum(row) > sum(best) ? row : best), rows[0]);
  const trace = (name, own, mode, marker) => ({
    name, mode, marker, line: { color: ui.COLOURS[0] }, x: own.map((row) => row.seconds), y: own.map((row) => row.joules),
    text: own.map((row) => levels(row).join("<br>")),
  });
  return [
    trace("settings measured", rows, "markers", { color: "#b0b0b0" }),
    trace("Pareto front", rows.filter((row) => row.on_front), "markers", { color: ui.COLOURS[0], size: 8 }),
    trace("hull: the best mixes", rows.filter((row) => row.on_hull), "lines", {}),
    trace("top clocks", top ? [top] : [], "markers", { color: ui.COLOURS[1], size: 14, symbol: "star" }),
    trace("governors", governors, "markers", { color: ui.COLOURS[2], size: 12, symbol: "diamond" }),
  ];
}
