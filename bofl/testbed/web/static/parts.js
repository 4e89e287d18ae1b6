// The small parts that pages are built from.
import { address, here } from "./address.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";

// With no text, there is no element.
const textIn = (tag, name, text) => text.some(Boolean) && h(tag, { class: name }, text.filter(Boolean));

export const link = (text, page, values) => h("a", { href: address(page, values) }, text);
export const note = (...text) => textIn("p", "note", text);
export const warning = (...text) => textIn("p", "warning", text);
export const small = (...text) => textIn("small", null, text);
export const badIf = (bad, text) => h("span", { class: bad ? "bad" : null }, text);
export const section = (title, ...parts) => h("section", { key: title }, h("h2", {}, title), parts);
export const grid = (key, ...parts) => h("div", { key, class: "grid" }, parts);
export const controls = (key, ...parts) => h("div", { key, class: "controls" }, parts);
export const emulated = (row) => Boolean(row.emulated) && [" ", h("span", { class: "tag" }, "emulated")];

// A state that holds only for now is live, and is put in the past when the collector stops answering.
const STATE_LOOKS = {
  "starting": "live", "running": "live", "reporting": "live", "catching up": "live", "silent": "wrong", "failed": "wrong",
};
export const state = (row) => h("span", { key: "state", class: `tag ${STATE_LOOKS[row.state] ?? ""}` }, row.state);
export const stateReason = (row) => row.state_reason && (STATE_LOOKS[row.state] === "wrong" ? warning : note)(sentence(row.state_reason));

// `figures` maps each card's caption to its figure.
export function cards(name, figures) {
  return h("div", { class: `cards ${name}` }, Object.entries(figures).map(([caption, figure]) => h("div", {}, h("b", {}, figure), caption)));
}

// Controls. Each sets the address's parameter of its name, and one that `filters` a list takes it back to its first page.
const labelled = (name, ...parts) => h("label", { key: name }, parts);

export const field = (label, name, attributes) =>
  labelled(name, label, h("input", { name, value: here().query.get(name), autocomplete: "off", ...attributes }));

export const search = (placeholder) =>
  field(null, "search", { "type": "search", placeholder, "aria-label": placeholder, "size": 30, "data-filters": true });

export function checkbox(label, name, value, attributes) {
  return labelled(name, h("input", { type: "checkbox", name, value, checked: here().query.getAll(name).includes(value), ...attributes }), label);
}

// `options` are pairs of a value and its words.
export function select(label, name, options, chosen = here().query.get(name), attributes = {}) {
  return labelled(name, label, h("select", { name, ...attributes },
    options.map(([value, words]) => h("option", { key: value, value, selected: value === chosen }, words))));
}

// A link to a stretch of a board's history, with a little time on either side.
export function boardLink(name, since, until) {
  const margin = Math.max(2, (until - since) / 20);
  return link(name, "board", since && until ? { name, until: Math.ceil(until + margin), seconds: Math.ceil(until - since + 2 * margin) } : { name });
}
