// A plot's legend. It is ordinary text, so it wraps on any screen and the keyboard reaches it. Each entry switches its marks on and off.
import { h } from "./dom.js";

const GLYPHS = { circle: "●", square: "■", triangle: "▲", diamond: "◆", x: "✖\ufe0e", star: "★" };
const STROKES = { solid: "solid", dash: "dashed", dot: "dotted", dashdot: "dashed" };

function sample({ kind, colour, dash, marker }) {
  if (kind === "bar" || kind === "spans") return h("span", { class: "swatch", style: `background: ${colour}` });
  if (kind === "points") return h("span", { class: "mark", style: `color: ${colour}` }, GLYPHS[marker ?? "circle"]);
  return h("span", { class: "stroke", style: `border-top: 2px ${STROKES[dash]} ${colour}` });
}

export function legend({ panels, shades }, hidden) {
  const parts = [
    ...panels.flatMap((panel) => panel.series),
    ...panels.flatMap((panel) => panel.rules).map((rule) => ({ ...rule, dash: "dash" })),
    ...shades.map((shade) => ({ ...shade, kind: "bar" })),
  ];
  const byName = new Map(parts.filter(({ name }) => name).map((part) => [part.name, part]));
  return h("div", { class: "legend" }, [...byName].map(([name, part]) =>
    h("button", { "key": name, "value": name, "aria-pressed": String(!hidden.has(name)) }, sample(part), name)));
}
