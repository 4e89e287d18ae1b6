// What pages are built from. Names come from boards and users, so they only ever become text nodes.

export async function ask(view, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  const response = await fetch(`api/${view}?${new URLSearchParams(given)}`).catch(() => {
    throw new Error("The collector does not answer, so these figures may be old.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const address = (page, query) => `#${page}?${new URLSearchParams(query)}`;
export const link = (text, page, query) => element("a", { href: address(page, query), title: text }, text);
export const note = (...text) => element("p", { className: "note" }, ...text);
export const section = (title, ...parts) => element("section", {}, element("h2", {}, title), ...parts);
export const withSmall = (text, small) => element("div", {}, text, element("small", {}, small));
export const badIf = (bad, text) => element("span", { className: bad ? "bad" : "" }, text);

// An unknown figure is a dash, never 0.
const known = (format) => (value) => (value === null || value === undefined ? "–" : format(value));
const short = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
export const text = known(String);
export const figure = known(short);
export const percent = known((value) => `${(Math.round(10 * value) / 10 + 0).toFixed(1)}%`);
export const accuracy = known((value) => percent(value > 1 ? value : 100 * value));
export const watts = known((value) => `${value.toFixed(1)} W`);
export const joules = known((j) => (j < 1e3 ? `${short(j)} J` : j < 1e6 ? `${short(j / 1e3)} kJ` : `${short(j / 1e6)} MJ`));
export const bytes = known((b) =>
  b < 1e3 ? `${short(b)} B` : b < 1e6 ? `${short(b / 1e3)} kB` : b < 1e9 ? `${short(b / 1e6)} MB` : `${short(b / 1e9)} GB`);
export const duration = known((s) =>
  s < 120 ? `${s.toFixed(s < 10 ? 1 : 0)} s` : s < 7200 ? `${short(s / 60)} min` : s < 172800 ? `${short(s / 3600)} h` : `${short(s / 86400)} days`);
export const moment = known((at) => new Date(1000 * at).toLocaleString([], { dateStyle: "short", timeStyle: "medium" }));

// A saving against each baseline, as cards or as one column. `of` is "job" or "training", as in bofl/figures/savings.py.
const SAVINGS = { job: "Whole job's saving", training: "Training's saving" }, BASELINES = { governors: "governors", top: "top clocks" };
const savings = (of, row) => Object.entries(BASELINES).map(([key, baseline]) => [baseline, percent(row[`${of}_saving_${key}_percent`])]);
export const savingCards = (of, row) =>
  Object.fromEntries(savings(of, row).map(([baseline, saved]) => [`${SAVINGS[of].toLowerCase()} vs ${baseline}`, saved]));
export const savingColumn = (of) =>
  ({ [`${SAVINGS[of]}\nvs governors / top clocks`]: (row) => savings(of, row).map(([, saved]) => saved).join(" / ") });

// Left alone while nothing in it has changed, so that a click or a selection is not lost to a refresh.
function fill(holder, ...children) {
  const fresh = element("div", {}, ...children);
  if (holder.innerHTML !== fresh.innerHTML) holder.replaceChildren(...fresh.childNodes);
}

const headingLines = (heading) => heading.split("\n").map((line, index) => (index ? element("small", {}, line) : line));

// `columns` maps each heading to a function of the row, or gives that map for the rows. Headings in `textual` are set to the left.
export function table(columns, textual, whenEmpty = "") {
  const holder = element("div", { className: "wide" });
  holder.show = (rows) => {
    const cells = Object.entries(typeof columns === "function" ? columns(rows) : columns);
    const line = (tag, row) => element("tr", {}, ...cells.map(([heading, cellOf]) =>
      element(tag, { className: textual.includes(heading) ? "text" : "" }, ...(row ? [cellOf(row)] : headingLines(heading)))));
    fill(holder, rows.length === 0 ? note(whenEmpty) : element("table", {},
      element("thead", {}, line("th")), element("tbody", {}, ...rows.map((row) => line("td", row)))));
  };
  return holder;
}

export function cards(className = "") {
  const holder = element("div", { className: `cards ${className}` });
  holder.show = (figures) => fill(holder,
    ...Object.entries(figures).map(([name, value]) => element("div", {}, element("b", {}, value), name)));
  return holder;
}

// Okabe and Ito's palette, which stays distinct with colour blindness.
export const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777", "#000000"];
// Plotly reads tags and templates in a trace's name.
const plain = (name) => name.replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);

export function plot(height, axes = {}) {
  const holder = element("div");
  holder.style.height = `${height}px`;
  holder.show = (traces, more = {}) => {
    const layout = {
      colorway: COLOURS, margin: { l: 60, r: 32, t: 30, b: 45 }, modebar: { orientation: "v" }, uirevision: "kept", showlegend: true,
      font: { family: "system-ui, sans-serif" }, legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
      ...structuredClone(axes), ...more,
    };
    const config = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "zoom2d", "pan2d", "autoScale2d"]] };
    return Plotly.react(holder, traces.map((trace) => ({ ...trace, name: plain(trace.name) })), layout, config);
  };
  return holder;
}

export const axis = (title, more = {}) => ({ title: { text: title }, gridcolor: "#e9edf2", zeroline: false, ...more });
