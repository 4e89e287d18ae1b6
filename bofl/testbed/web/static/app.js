// Shows the page that the address names, and refreshes it. A page builds its frame once and returns its update.
import { boardPage, fleetPage } from "./boards.js";
import { comparePage, jobPage, jobsPage } from "./jobs.js";

const PAGES = { jobs: jobsPage, job: jobPage, compare: comparePage, fleet: fleetPage, board: boardPage };
const REFRESH_MILLISECONDS = 2000;
const trouble = document.getElementById("trouble");

async function show() {
  const [name, query] = location.hash.slice(1).split("?");
  const old = document.querySelector("main"), main = document.createElement("main");
  old.querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.purge(plot));
  old.replaceWith(main);
  const update = (Object.hasOwn(PAGES, name) ? PAGES[name] : jobsPage)(main, new URLSearchParams(query));
  while (main.isConnected) {
    try {
      if (!document.hidden) await update();
      trouble.textContent = "";
      main.dataset.updates = Number(main.dataset.updates ?? 0) + 1;
    } catch (error) {
      if (main.isConnected) trouble.textContent = error.message;
    }
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLISECONDS));
  }
}

addEventListener("hashchange", show);
show();
