// Any JSON, as names with their values. What is nested is folded away, and is laid out only once the reader opens it.
import { h } from "./dom.js";

const isObject = (value) => value !== null && typeof value === "object";
const nested = (value) => isObject(value) && Object.values(value).some((one) => !Array.isArray(value) || isObject(one));
const shown = (value) => (value === null ? "–" : typeof value === "string" ? value : JSON.stringify(value));

// `unfolded` names the branches that begin open.
export function tree(values, unfolded = [], path = []) {
  const entries = Object.entries(values), flat = entries.filter(([, value]) => !nested(value));
  const branch = ([name, value]) => {
    const key = JSON.stringify([...path, name]);
    const open = document.querySelector(`details[key="${CSS.escape(key)}"]`)?.open ?? unfolded.includes(name);
    const title = Array.isArray(values) ? value.board ?? value.node ?? name : name;
    return h("details", { key, open }, h("summary", {}, shown(title)), open && tree(value, [], [...path, name]));
  };
  return [
    flat.length > 0 && h("dl", {}, flat.map(([name, value]) => h("div", { key: name }, h("dt", {}, name), h("dd", {}, shown(value))))),
    entries.filter(([, value]) => nested(value)).map(branch),
  ];
}
