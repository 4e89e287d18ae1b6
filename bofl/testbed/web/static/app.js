// Shows the page that the address names, and keeps it up to date. A page is a function from the collector's answer to elements.
import { addressAfresh, addressWith, here } from "./address.js";
import { h, holdingStill, morph } from "./dom.js";
import { sentence, timeOfDay } from "./format.js";
import { boardPage } from "./pages/board.js";
import { comparePage } from "./pages/compare.js";
import { fleetPage } from "./pages/fleet.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { roundPage } from "./pages/round.js";

const PAGES = { jobs: jobsPage, job: jobPage, round: roundPage, compare: comparePage, fleet: fleetPage, board: boardPage };
// In milliseconds. An answer that takes longer than PATIENCE is said to be missing, and after GIVE_UP it is asked for again.
const REFRESH = 2000, PATIENCE = 4000, GIVE_UP = 60000, LONGEST_PRESS = 10000;
const REST = 4;  // a slow page waits so many times as long as its answer took, to leave the collector time for storing
const main = document.querySelector("main"), trouble = document.getElementById("trouble");
const scrolls = new Map();  // by subject, so that going back leads to the same place
let subject, answeredAt, following, layOut;

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// While there is trouble, the page is marked as old.
function tell(words) {
  if (trouble.textContent !== words) trouble.textContent = words;
  document.body.classList.toggle("stale", Boolean(words));
}

const age = () => (answeredAt ? ` These figures are from ${timeOfDay(answeredAt)}.` : "");
const tellOfSilence = () => tell(`The collector does not answer.${age()}`);

// The collector's reply, or null if it gives none.
async function ask(page, query, signal) {
  const impatience = setTimeout(tellOfSilence, PATIENCE);
  try {
    const response = await fetch(`page/${page}?${query}`, { signal: AbortSignal.any([signal, AbortSignal.timeout(GIVE_UP)]) });
    return { status: response.status, body: await response.text() };
  } catch {
    return null;
  } finally {
    clearTimeout(impatience);
  }
}

// Nothing may move under a finger or a button that is down. Plotly lays a cover over the page during a drag.
async function released() {
  for (let waited = 0; waited < LONGEST_PRESS && document.querySelector("main :active, .dragcover"); waited += 50) await sleep(50);
}

function show(parts) {
  layOut = parts;
  holdingStill(() => morph(main, h("main", { "data-updates": Number(main.dataset.updates ?? 0) + 1 }, parts())));
  document.title = `${main.querySelector("h1").firstChild.textContent} · BoFL`;
  if (!answeredAt) scrollTo(0, scrolls.get(subject) ?? 0);
  answeredAt = Date.now() / 1000;
}

async function refresh(signal) {
  const { page, query } = here();
  if (!Object.hasOwn(PAGES, page)) return show(() => h("h1", {}, "There is no such page"));
  const reply = await ask(page, query, signal);
  await released();
  if (signal.aborted) return;
  if (!reply) return tellOfSilence();
  if (reply.status === 401) return tell(`You are signed out: reload the page to sign in.${age()}`);
  if (reply.status >= 500) return tell(sentence(reply.body) + age());
  const answer = reply.status === 200 ? JSON.parse(reply.body) : null;
  tell(answer?.problem ?? "");
  show(() => answer ? PAGES[page](answer, here().query) : [h("h1", {}, "Nothing to show"), h("p", {}, sentence(reply.body))]);
}

async function follow() {
  following?.abort();
  const { signal } = (following = new AbortController());
  while (!signal.aborted && !document.hidden) {
    const began = performance.now();
    await refresh(signal).catch((error) => {  // or the page would stand still, and look live
      reportError(error);
      tell(`This page cannot be renewed: ${error.message}.${age()}`);
    });
    await sleep(Math.min(Math.max(REFRESH, REST * (performance.now() - began)), 5 * REFRESH));
  }
}

function navigate() {
  const { page, query } = here(), next = JSON.stringify([page, query.getAll("id"), query.get("name")]);
  if (next !== subject) {
    scrolls.set(subject, scrollY);
    [subject, answeredAt, layOut] = [next, null, () => h("p", { class: "note" }, "Loading…")];
    morph(main, h("main", {}, layOut()));
  }
  for (const control of main.querySelectorAll("[name]")) {
    if (control.type === "checkbox") control.checked = query.getAll(control.name).includes(control.value);
    else if (query.has(control.name) || control.type !== "select-one") control.value = query.get(control.name) ?? "";
    else control.selectedIndex = 0;
  }
  follow();
}

// The last answer, for what the reader has chosen since.
const layOutAgain = () => morph(main, h("main", { "data-updates": main.dataset.updates }, layOut()));

// A control sets the parameter of its name. It adds no step to the browser's history.
function choose(control) {
  const others = here().query.getAll(control.name).filter((value) => value !== control.value);
  const value = control.type !== "checkbox" ? control.value : control.checked ? [...others, control.value] : others;
  history.replaceState(null, "", ("filters" in control.dataset ? addressAfresh : addressWith)({ [control.name]: value }));
  layOutAgain();  // the links, before a click can follow an old one
  follow();
}

history.scrollRestoration = "manual";
for (const type of ["input", "change"]) {
  // A search is made as it is typed. A field that a new page removes sends a change too, which must not reach that page.
  main.addEventListener(type, ({ target }) => queueMicrotask(() => {
    if (target.isConnected && (target.type === "search") === (type === "input")) choose(target);
  }));
}
main.addEventListener("toggle", layOutAgain, { capture: true });
document.addEventListener("visibilitychange", follow);
addEventListener("hashchange", navigate);
navigate();
