// Every board, as it is now.
import { h } from "../dom.js";
import { meter, savingColumn } from "../figures.js";
import * as fmt from "../format.js";
import { badIf, boardLink, cards, controls, emulated, note, search, select, small, state } from "../parts.js";
import { pagedTable, words } from "../table.js";

export function fleetPage({ fleet }, query) {
  const counts = Object.entries({ ...(query.get("state") && { [query.get("state")]: 0 }), ...fleet.counts });
  const all = counts.reduce((sum, [, count]) => sum + count, 0), shown = counts.filter(([name, count]) => count || name === query.get("state"));
  const states = [["", "any"], ...shown.map(([name, count]) => [name, `${name} (${fmt.count(count)})`])];
  return [
    h("h1", {}, "Fleet"),
    cards("totals", {
      "boards reporting": `${fmt.count(fleet.counts.reporting ?? 0)} of ${fmt.count(all)}`,
      "their power": fmt.watts(fleet.power.watts),
      ...Object.fromEntries(shown.filter(([name]) => name !== "reporting").map(([name, count]) => [name, fmt.count(count)])),
      "records lost": badIf(fleet.lost_records, fmt.count(fleet.lost_records)),
    }),
    note(fleet.power.watts && fleet.power.coverage, fleet.emulated > 0 && " The power of emulated boards is not a measurement."),
    controls("fleet", search("Filter by name, device or task"), select("State", "state", states, undefined, { "data-filters": true })),
    pagedTable("boards", fleet, {
      "Board": words((board) => boardLink(board.board)),
      "State": words((board) => [state(board), board.state !== "reporting" && small(`last heard ${fmt.moment(board.seen_at)}`)]),
      "Device\nand its knobs": words((board) => [fmt.text(board.device), emulated(board), small(board.setting)]),
      "Task\nand its phase": words((board) => [fmt.text(board.task), small(board.phase)]),
      "Power\nand what it covers": (board) => [fmt.watts(board.watts), small(board.covers ?? meter(board))],
      "CPU load": (board) => fmt.percent(board.cpu_percent),
      ...savingColumn("training"),
      "Late trainings": (board) => badIf(board.late_rounds, `${fmt.count(board.late_rounds)} of ${fmt.count(board.rounds)}`),
    }, {
      key: (board) => board.board,
      empty: all ? "No board matches." : "No board has reported yet. Set collector in each agent's settings, or run bofl launch.",
    }),
  ];
}
