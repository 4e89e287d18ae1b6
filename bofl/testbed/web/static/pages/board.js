// One board, over a stretch of time.
import { addressAfresh, here } from "../address.js";
import { h } from "../dom.js";
import { savingCards } from "../figures.js";
import * as fmt from "../format.js";
import { badIf, cards, controls, emulated, link, note, section, select, small, state, stateReason } from "../parts.js";
import { plot } from "../plot.js";
import { pagedTable, words } from "../table.js";

const SPANS = { "5 minutes": 300, "hour": 3600, "day": 86400, "week": 604800 };
const stretch = (until, seconds) => addressAfresh({ until: until?.toFixed(1), seconds: Math.max(1, Number(seconds.toFixed(1))) });

// A drag on the history asks for that time, since the plot of a long one has only some of the samples.
addEventListener("zoom", ({ target, detail: { since, until } }) => {
  if (here().page === "board" && target.closest("#history")) location.hash = stretch(until, until - since);
});

export function boardPage({ board, trainings, messages, fronts, plots }) {
  const { since, until } = board, seconds = until - since, empty = "No sample in this time.";
  const go = (label, href) => h("a", { key: label, href }, label);
  const about = [board.device, board.power_mode && `power mode ${board.power_mode}`, board.software, `last heard ${fmt.moment(board.seen_at)}`];
  const roundLink = (row) => (row.job && row.round ? link(`Round\u00a0${row.round}`, "round", { id: row.job, round: row.round }) : "–");
  const inJob = words((row) => [roundLink(row), small(row.job && link(row.job, "job", { id: row.job }))]);
  return [
    h("h1", {}, board.board, " ", state(board), emulated(board)),
    note(about.filter(Boolean).join(" · "), ". ", board.meter ? `Its meter covers ${board.meter}.` : "It has no meter, so its energy is unknown."),
    stateReason(board),
    cards("totals", {
      "power": fmt.watts(board.watts), "idle power": fmt.watts(board.idle_watts), "phase": fmt.text(board.phase), ...savingCards("training", board),
      "late trainings": badIf(board.late_rounds, `${fmt.count(board.late_rounds)} of ${fmt.count(board.rounds)}`),
    }),
    plot(plots, "history", {
      pinned: { until }, empty,
      controls: [
        controls("spans", h("span", {}, "Last:"), Object.entries(SPANS).map(([label, span]) => go(label, stretch(null, span)))),
        controls("moves", h("span", {}, `${fmt.duration(seconds)} up to ${fmt.moment(until)}:`),
          go("Earlier", stretch(since, seconds)), go("Later", stretch(until + seconds, seconds)),
          go("Zoom in", stretch(until - seconds / 4, seconds / 2)), go("Zoom out", stretch(until + seconds / 2, 2 * seconds))),
        note(board.thinned_until > since && `Samples before ${fmt.moment(board.thinned_until)} have been thinned.`),
      ],
    }),
    plot(plots, "front", { controls: fronts.length > 1 && controls("front", select("Task", "front", fronts.map((name) => [name, name]))) }),
    section("Rounds in this time", pagedTable("rounds", trainings, {
      "Round\nand its job": inJob,
      "Ended": (row) => fmt.moment(row.ended_at),
      "Phase": (row) => fmt.text(row.phase),
      "Time": (row) => badIf(row.late, fmt.duration(row.ended_at - row.began_at) + (row.late ? ", late" : "")),
      "Allowed": (row) => fmt.duration(row.deadline),
      "Energy": (row) => [fmt.joules(row.joules), small(row.meter)],
      "Under the governors": (row) => fmt.joules(row.governors_joules),
      "At top clocks": (row) => fmt.joules(row.top_joules),
      "Note": trainings.rows.some((row) => row.late_cause || row.reason) && words((row) => row.late_cause ?? row.reason),
    }, { key: (row) => row.ended_at, marked: (row) => row.late, empty: "No training in this time." })),
    section("Messages in this time", pagedTable("messages", messages, {
      "Round\nand its job": inJob,
      "Ended": (row) => fmt.moment(row.ended_at),
      "Handler": (row) => row.stage,
      "Outcome": (row) => (row.returned === null || row.returned ? badIf(row.outcome && row.outcome !== "used", fmt.text(row.outcome)) : badIf(true, "did not return")),
      "Time": (row) => fmt.duration(row.ended_at - row.began_at),
      "Energy": (row) => fmt.joules(row.joules),
      "Message": (row) => fmt.bytes(row.download_bytes),
      "Reply": (row) => [fmt.bytes(row.upload_bytes), small(row.codec)],
    }, { key: (row) => row.ended_at, empty: "No Flower message in this time." })),
  ];
}
