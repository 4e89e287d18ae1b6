// Tables. Where one has too little room, each row becomes a block, in which every figure has its heading.
import { addressWith } from "./address.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { note } from "./parts.js";

const FIGURE_REM = 5.6, WORDS_REM = 8.6;  // the room that a column needs

// Marks a column of words, which is set to the left and may wrap.
export const words = (cellOf) => Object.assign((row) => cellOf(row), { isWords: true });

// `columns` maps each heading to a function of the row, or to a false value for a column that is left out.
// A heading's second line is set small. `key` names a row from one refresh to the next.
export function table(rows, columns, { key, marked, empty } = {}) {
  if (rows.length === 0) return note(empty);
  const shown = Object.entries(columns).filter(([, cellOf]) => cellOf);
  const kind = (cellOf) => (cellOf.isWords ? "words" : null);
  const heading = ([lines, cellOf]) => h("th", { class: kind(cellOf) }, lines.split("\n").map((line, index) => (index ? h("small", {}, line) : line)));
  const line = (row) => h("tr", { key: key?.(row), class: marked?.(row) ? "marked" : null },
    shown.map(([lines, cellOf]) => h("td", { "class": kind(cellOf), "data-heading": lines.replace("\n", " ") }, cellOf(row))));
  const room = shown.reduce((sum, [, cellOf]) => sum + (cellOf.isWords ? WORDS_REM : FIGURE_REM), 0);
  return h("div", { class: "table", style: `--room: ${room.toFixed(1)}rem` },
    h("table", {}, h("thead", {}, h("tr", {}, shown.map(heading))), h("tbody", {}, rows.map(line))));
}

// One page of the list `name`, under a line that says which rows these are and leads to the others.
export const pagedTable = (name, page, columns, options) => [pager(name, page), table(page.rows, columns, options)];

function pager(name, { rows, total, offset, limit }) {
  if (rows.length === total) return null;
  const last = Math.floor((total - 1) / limit) * limit;
  const step = (label, to) => h("a", { "key": label, "href": addressWith({ [`${name}_from`]: to || null }), "aria-disabled": to === offset && "true" }, label);
  return h("div", { key: `${name} pager`, class: "controls pager" },
    h("span", {}, `${count(offset + 1)} to ${count(offset + rows.length)} of ${count(total)} ${name}`),
    step("First", 0), step("Previous", Math.max(0, offset - limit)), step("Next", Math.min(last, offset + limit)), step("Last", last));
}
