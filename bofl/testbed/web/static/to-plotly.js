// Turns a plot, as bofl/figures/plot.py describes it, into Plotly's traces and layout.

// In pixels.
const PANEL = 240, STACKED_PANEL = 170, ROW = 26, LINE = 15, LETTER = 7.5, PANEL_GAP = 25, AXIS = 50;
const INK = "#1d2430", MOST_MARKED_POINTS = 40;
const SYMBOLS = { triangle: "triangle-up" };

// Plotly reads tags and templates in any text, and wraps none.
const plain = (text) => String(text).replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);
const lines = (text, letters) => String(text).match(new RegExp(`[^ ][^]{0,${letters - 1}}(?= |$)|[^ ]{${letters}}`, "gu")) ?? [];
const wrapped = (text, letters) => lines(text, letters).map(plain).join("<br>");
const axis = (title, letters, more) =>
  ({ title: { text: wrapped(title, letters), standoff: 8 }, gridcolor: "#e9edf2", zeroline: false, automargin: true, ...more });

// What has a name in `hidden` is left out.
export function toPlotly(plot, width, hidden) {
  // A plot whose x is a category lies on its side, so that long names can be read. Each panel then has its own axes.
  const lying = plot.x_kind === "category", letters = Math.floor(width / LETTER), rowLetters = Math.floor(letters * 0.35);
  const across = (x) => (plot.x_kind === "time" ? new Date(1000 * x) : x);
  const rowsOf = (panel) => [...new Set(panel.series.flatMap((one) => (lying ? one.x : one.kind === "spans" ? one.y : [])))];
  const heightOf = (rows) => (rows.length === 0 ? (plot.panels.length > 1 ? STACKED_PANEL : PANEL)
    : rows.length * Math.max(ROW, 8 + LINE * Math.max(...rows.map((row) => lines(row, rowLetters).length))) + 10);
  const gap = lying ? AXIS + PANEL_GAP : PANEL_GAP, heights = plot.panels.map((panel) => heightOf(rowsOf(panel)));
  const inner = heights.reduce((sum, one) => sum + one + gap, -gap), margin = { l: 50, r: 15, t: 10, b: AXIS };
  const traces = [], layout = {
    width, height: inner + margin.t + margin.b, margin, barmode: "relative", shapes: [], showlegend: false,
    font: { family: "system-ui, sans-serif", size: 12, color: INK },
    hovermode: plot.x_kind === "time" ? "x unified" : "closest", hoverlabel: { namelength: -1 },
    uirevision: JSON.stringify([plot.title, plot.x_label, plot.panels.map((panel) => panel.y_label)]),  // a zoom lasts while these do
  };
  const shown = (parts) => parts.filter(({ name }) => !hidden.has(name));

  let top = inner;
  plot.panels.forEach((panel, index) => {
    const suffix = index ? index + 1 : "", axes = { xaxis: lying ? `x${suffix}` : "x", yaxis: `y${suffix}` }, rows = rowsOf(panel);
    const values = axis(panel.y_label, lying ? letters - rowLetters - 4 : Math.floor(heights[index] / LETTER) + 4,
      { rangemode: panel.from_zero ? "tozero" : "normal", type: panel.log ? "log" : "linear", ...(panel.log && { exponentformat: "power" }) });
    const names = axis("", 1, {
      tickvals: [...rows.keys()], ticktext: rows.map((row) => wrapped(row, rowLetters)), range: [rows.length - 0.5, -0.5], showgrid: false, ticklabelstandoff: 6,
    });
    const domain = [Math.max(0, (top - heights[index]) / inner), top / inner];
    layout[`yaxis${suffix}`] = { ...(rows.length ? names : values), domain, anchor: axes.xaxis, fixedrange: rows.length > 0 || plot.x_kind === "time" };
    layout[lying ? `xaxis${suffix}` : "xaxis"] = { ...(lying ? values : sharedAxis(plot, letters, across)), anchor: axes.yaxis };
    top -= heights[index] + gap;
    for (const series of shown(panel.series)) {
      const drawn = series.kind === "spans" ? [spans(series, rows, across)] : marks(series, lying ? series.x.map((x) => rows.indexOf(x)) : series.x.map(across), lying);
      traces.push(...drawn.map((trace) => ({ name: plain(series.name), ...axes, ...trace })));
    }
    for (const rule of shown(panel.rules)) {
      const line = { color: rule.colour, width: 1.5, dash: "dash" }, at = rule.y ?? across(rule.x);
      const place = lying || rule.y === null
        ? { xref: axes.xaxis, x0: at, x1: at, yref: `${axes.yaxis} domain`, y0: 0, y1: 1 }
        : { yref: axes.yaxis, y0: at, y1: at, xref: `${axes.xaxis} domain`, x0: 0, x1: 1 };
      layout.shapes.push({ type: "line", line, ...place });
    }
  });
  for (const { colour, spans: stretches } of shown(plot.shades)) {
    const look = { type: "rect", yref: "paper", y0: 0, y1: 1, fillcolor: colour, line: { width: 0 }, layer: "below" };
    layout.shapes.push(...stretches.map(([since, until]) => ({ ...look, x0: across(since), x1: across(until) })));
  }
  return { traces, layout };
}

function sharedAxis(plot, letters, across) {
  const more = { type: plot.x_kind === "time" ? "date" : "linear", ...(plot.x_range && { range: plot.x_range.map(across) }) };
  if (plot.x_kind === "integer") {  // no tick for half a round, or for one past the ends
    const xs = [...new Set(plot.panels.flatMap((panel) => panel.series.flatMap((series) => series.x)))];
    const [least, most] = [Math.min(...xs), Math.max(...xs)], margin = Math.max(0.6, (most - least) / 100);
    Object.assign(more, { minallowed: least - margin, maxallowed: most + margin }, most - least <= 12 && { dtick: 1 });
  }
  return axis(plot.x_label, letters - 10, more);
}

const hoverText = (series) => series.labels?.map((label) => wrapped(label ?? "", 45));

function spans(series, rows, across) {
  return {
    type: "bar", orientation: "h", base: series.x.map(across), x: series.x.map((x, index) => series.x_end[index] - x),
    y: series.y.map((row) => rows.indexOf(row)), width: 0.7, marker: { color: series.colour, line: { color: "#fff", width: 0.5 } },
    hovertext: hoverText(series), hoverinfo: "text",
  };
}

// The traces of one series: its marks, after its band if it has one.
function marks(series, places, lying) {
  const { kind, y, low, high, colour: color } = series, isLine = kind === "line" || kind === "step";
  const common = { ...(lying ? { x: y, y: places } : { x: places, y }), hovertext: hoverText(series) };
  common.hoverinfo = `${lying ? "x" : "x+y"}+text${series.name && "+name"}`;
  if (low && high && !isLine) {
    const reach = (ends) => ends.map((end, index) => (end === null || y[index] === null ? null : Math.abs(end - y[index])));
    common[lying ? "error_x" : "error_y"] = { array: reach(high), arrayminus: reach(low), color: kind === "bar" ? INK : color, thickness: 1.3, width: 4 };
  }
  if (kind === "bar") return [{ ...common, type: "bar", orientation: lying ? "h" : "v", width: lying ? 0.6 : 0.8, marker: { color } }];
  const marker = { color, symbol: SYMBOLS[series.marker] ?? series.marker ?? "circle", size: series.marker === "star" ? 14 : isLine ? 6 : 8 };
  if (kind === "tick") Object.assign(marker, { symbol: "line-ew-open", size: Math.max(4, Math.min(14, 300 / y.length)), line: { width: 2 } });
  const trace = {
    ...common, marker, mode: !isLine ? "markers" : series.marker && y.length <= MOST_MARKED_POINTS ? "lines+markers" : "lines",
    line: { color, width: 1.6, dash: series.dash, shape: kind === "step" ? "hv" : "linear" },
  };
  if (!(low && high && isLine)) return [trace];
  const known = [...places.keys()].filter((index) => low[index] !== null && high[index] !== null), back = known.toReversed();
  const band = { x: [...known, ...back].map((index) => places[index]), y: [...known.map((index) => low[index]), ...back.map((index) => high[index])] };
  return [{ ...band, mode: "none", fill: "toself", fillcolor: color, opacity: 0.18, hoverinfo: "skip" }, trace];
}
