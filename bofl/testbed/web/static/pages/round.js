// One round of a job: what each node did in it, and what came of its update.
import { address } from "../address.js";
import { h } from "../dom.js";
import { jobLink } from "../figures.js";
import * as fmt from "../format.js";
import { badIf, boardLink, cards, controls, emulated, grid, note, section, small, warning } from "../parts.js";
import { plot } from "../plot.js";
import { pagedTable, table, words } from "../table.js";

export function roundPage({ round, plots }) {
  const step = (label, to) =>
    h("a", { "key": label, "href": address("round", { id: round.job, round: to ?? round.round }), "aria-disabled": to === null && "true" }, label);
  const reported = (metrics) => Object.entries(metrics ?? {}).map(([name, value]) => small(`${name} ${fmt.metric(value ?? NaN)}`));
  const { rows } = round.nodes;
  return [
    h("h1", {}, `Round ${round.round}`, " of ", jobLink(round), emulated(round)),
    controls("steps", step("Previous round", round.earlier), step("Next round", round.later), h("span", { class: "note" }, `Began ${fmt.moment(round.began_at)}`)),
    warning(round.cause && fmt.sentence(round.cause)),
    cards("totals", {
      "updates used": badIf(round.lost, `${fmt.count(round.chosen - round.lost)} of ${fmt.count(round.chosen)}`),
      "late replies": badIf(round.late, fmt.count(round.late)), "deadline": fmt.duration(round.deadline), "time": fmt.duration(round.seconds),
      "whole energy": fmt.atLeast(round.lower_bound, round.known_joules),
    }),
    note([round.coverage, round.unmeasured_note, round.energy_note].filter(Boolean).join(" ")),
    plot(plots, "timeline"),
    section("Nodes", pagedTable("nodes", round.nodes, {
      "Board": words((row) => [
        row.board ? boardLink(row.board, round.began_at, round.ended_at) : "no board reported",
        row.node && h("small", { class: "number" }, `node ${row.node}`),
      ]),
      "Update": (row) => badIf(row.late, row.late && row.outcome === "used" ? "late, but used" : row.outcome ?? "not chosen"),
      "Send to reply": (row) => fmt.duration(row.seconds),
      "Whole energy\nof the board": (row) => fmt.joules(row.joules),
      "Message": (row) => fmt.bytes(row.download_bytes),
      "Reply": (row) => [fmt.bytes(row.upload_bytes), small(row.codec)],
      "Its metrics": rows.some((row) => reported(row.metrics).length) && words((row) => reported(row.metrics)),
      "What went wrong": rows.some((row) => row.words) && words((row) => row.words),
    }, { key: (row) => `${row.node} ${row.board}`, marked: (row) => row.late, empty: "The server has reported no message of this round." })),
    grid("metrics", section("Metrics", table(Object.entries(round.metrics), {
      Metric: words(([name]) => name), Value: ([, value]) => fmt.metric(value ?? NaN),
    }, { empty: "The round has none." }))),
  ];
}
