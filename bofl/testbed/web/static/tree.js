// Any JSON, as names with their values. What is nested is folded away until the reader opens it.
import { h } from "./dom.js";

const nested = (value) => value !== null && typeof value === "object" && Object.values(value).some((one) => !Array.isArray(value) || typeof one === "object");
const shown = (value) => (value === null ? "–" : typeof value === "string" ? value : JSON.stringify(value));

export function tree(values, open = []) {
  const entries = Object.entries(values), flat = entries.filter(([, value]) => !nested(value));
  return [
    flat.length > 0 && h("dl", {}, flat.map(([name, value]) => h("div", { key: name }, h("dt", {}, name), h("dd", {}, shown(value))))),
    entries.filter(([, value]) => nested(value)).map(([name, value]) =>
      h("details", { key: name, open: open.includes(name) }, h("summary", {}, name), tree(value))),
  ];
}
