// A plot on a page, with the links to its PDF and its CSV.
import { here, queryOf, valuesWith } from "./address.js";
import { h, morph } from "./dom.js";
import { legend } from "./legend.js";
import { note } from "./parts.js";
import { toPlotly } from "./to-plotly.js";

const NARROWEST_PIXELS = 240;

// The page's plot of that name. `pinned` are parameters that hold a download to what is on the screen.
export function plot(plots, name, { pinned = {}, controls, captioned = true, empty = "Nothing to plot yet." } = {}) {
  const shown = plots[name];
  if (!shown) return null;
  const { page, query } = here(), subject = [query.get("id") ?? query.get("name"), query.get("round"), name].filter(Boolean).join("-");
  const download = (kind) => h("a", {
    "href": `plot/${page}/${name}.${kind}?${queryOf(valuesWith(pinned))}`, "download": `${subject}.${kind}`,
    "aria-label": `${shown.title} as ${kind.toUpperCase()}`,
  }, kind.toUpperCase());
  const drawable = shown.panels.some((panel) => panel.series.some((series) => series.x.length));
  return h("figure", { key: name, id: name },
    h("header", {}, h("h2", {}, shown.title), drawable && [download("pdf"), download("csv")]), controls,
    drawable ? h("bofl-plot", { description: JSON.stringify(shown) }) : note(empty),
    drawable && captioned && shown.note && h("figcaption", { class: "note" }, shown.note));
}

// Draws its `description`, and again only when that or its width changes. It sends "zoom" when a time axis is zoomed.
customElements.define("bofl-plot", class extends HTMLElement {
  static observedAttributes = ["description"];
  #legend = h("div");
  #canvas = h("div");
  #width = 0;
  #hidden = new Set();  // the names that the reader has switched off in the legend
  #resizing = new ResizeObserver(() => this.clientWidth !== this.#width && this.#draw());

  connectedCallback() {
    if (this.#canvas.parentNode) return;  // it was only moved
    this.append(this.#legend, this.#canvas);
    this.#legend.addEventListener("click", ({ target }) => {
      const name = target.closest("button")?.value;
      if (name && !this.#hidden.delete(name)) this.#hidden.add(name);
      this.#draw();
    });
    // Plotly would take a swipe for a zoom. It never sees one, so the page scrolls, and a tap still shows a point's figures.
    this.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });
    this.#draw();
    this.#canvas.on("plotly_relayout", (change) => {
      const [since, until] = [0, 1].map((end) => Date.parse(String(change[`xaxis.range[${end}]`]).replace(" ", "T")) / 1000);
      if (until > since) this.dispatchEvent(new CustomEvent("zoom", { bubbles: true, detail: { since, until } }));
    });
    this.#resizing.observe(this);
  }

  disconnectedCallback() {
    if (this.isConnected) return;
    this.#resizing.disconnect();
    Plotly.purge(this.#canvas);
  }

  attributeChangedCallback() {
    if (this.#canvas.parentNode) this.#draw();
  }

  #draw() {
    const description = JSON.parse(this.getAttribute("description"));
    morph(this.#legend, legend(description, this.#hidden));
    const { traces, layout } = toPlotly(description, Math.max(NARROWEST_PIXELS, (this.#width = this.clientWidth)), this.#hidden);
    this.#canvas.style.height = `${layout.height}px`;
    Plotly.react(this.#canvas, traces, layout, { displayModeBar: false, showTips: false, doubleClick: "reset" });
  }
});
