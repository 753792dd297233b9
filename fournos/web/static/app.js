// Shows the screen that the address names, keeps it current, and says when it no longer is.

import { Refusal, request } from "./api.js";
import { confirmAction } from "./confirm.js";
import { h, update } from "./dom.js";
import * as fleet from "./fleet.js";
import * as job from "./job.js";
import * as jobs from "./jobs.js";
import { jobLinks, listenToKeys } from "./keys.js";
import { syncLog } from "./log.js";
import { capital, withQuery } from "./parts.js";
import * as teams from "./teams.js";

const PAUSE_MS = 1000;
const PATIENCE_MS = 10_000;
const SCREENS = { "/": fleet, "/jobs": jobs, "/teams": teams };

const find = (selector) => document.querySelector(selector);
const main = find("main");
let asking, loading, timer, shownPath, liveAt;
// By address, how far each view was scrolled and which job had the focus when it was left.
const places = new Map();
let address = location.href;
let listAddress = "/jobs";

const refresh = () => (loading = load());

/** Returns once the screen shows the present address. */
async function settled() {
  for (let awaited; awaited !== loading; ) await (awaited = loading);
}

async function load() {
  clearTimeout(timer);
  asking?.abort();
  const own = (asking = new AbortController());
  const { pathname, search } = location;
  const began = performance.now();
  try {
    const signal = AbortSignal.any([own.signal, AbortSignal.timeout(PATIENCE_MS)]);
    const response = await request((pathname === "/" ? "/fleet" : pathname) + search, { signal });
    show(pathname, new URLSearchParams(search), await response.json());
  } catch (error) {
    if (own.signal.aborted) return;
    showFailure(pathname, error);
  }
  syncLog();
  // A screen that is slow to make is asked for less often, and one that nobody sees not at all.
  if (!document.hidden) timer = setTimeout(refresh, Math.max(PAUSE_MS, 3 * (performance.now() - began)));
}

function show(path, query, { frame, screen }) {
  const view = SCREENS[path] ?? job;
  document.title = `${view.title(path)} · Fournos`;
  if (view === jobs) listAddress = path + location.search;
  place(path, view.render(screen, { frame, query, path, listAddress }));
  const names = Object.values(frame.teams);
  const scope = names.length > 1 ? `${names.length} teams` : `Team ${names[0]}`;
  update(find("#scope"), [new Text(frame.hasTeams ? scope : `Namespace ${Object.keys(frame.teams)[0]}`)]);
  if (frame.problem) return connection("Hub lost", ["Lost the hub.", `${capital(frame.problem)}.`], frame.notes);
  if (frame.silence) {
    liveAt = null;
    return connection("Stale", ["This is not live.", `${capital(frame.silence)}.`], frame.notes);
  }
  liveAt = new Date();
  connection("Live", null, frame.notes);
}

function showFailure(path, error) {
  if (path !== shownPath) place(path, []);
  if (!(error instanceof Refusal)) {
    console.error(error);
    connection("Offline", ["Lost the page's server.", "Is `fournos ui` still running?"]);
  } else if (error.status === 401) connection("Locked", ["This tab has no valid token.", error.message]);
  else connection("Error", ["This view cannot be shown.", capital(error.message)]);
}

function place(path, children) {
  const row = jobLinks().indexOf(document.activeElement);
  update(main, [h("div.screen", { "data-key": path }, children)]);
  if (shownPath && path !== shownPath) main.focus({ preventScroll: true });
  // The job that had the focus has left the list, so the one in its place takes over.
  else if (row >= 0 && document.activeElement === document.body) (jobLinks()[row] ?? jobLinks().at(-1))?.focus({ preventScroll: true });
  shownPath = path;
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.pathname.slice(1) === path.split("/")[1] ? "page" : null;
  }
}

function connection(state, trouble, notes = []) {
  update(find("#connection"), [new Text(state)]);
  find("#connection").className = `pill ${trouble ? "bad" : "good"}`;
  main.classList.toggle("stale", Boolean(trouble));
  const since = liveAt && main.textContent && ` What you see is from about ${liveAt.toLocaleTimeString()}.`;
  const banner = trouble ? [h("p.banner.bad", h("strong", trouble[0]), " ", trouble[1], since)] : [];
  update(find("#banners"), [...banner, ...notes.map((note) => h("p.banner.warning", note))]);
}

function go(to, { replace = false, stay = false, back = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", to);
  return arrive({ stay, back });
}

async function arrive({ stay, back }) {
  places.set(address, { top: scrollY, job: document.activeElement?.closest("a.job")?.href });
  const own = (address = location.href);
  // A field that has the focus keeps its value through an update.
  if (back) main.focus({ preventScroll: true });
  refresh();
  await settled();
  if (stay || own !== address) return;
  const { top = 0, job } = (back && places.get(own)) || {};
  scrollTo(0, top);
  jobLinks().find((link) => link.href === job)?.focus({ preventScroll: true });
}

function switchTheme() {
  const isDark = getComputedStyle(document.documentElement).colorScheme === "dark";
  localStorage.setItem("theme", isDark ? "light" : "dark");
  applyTheme();
}

function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? (prefersDark.matches ? "dark" : "light");
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", applyTheme);

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)) {
    event.preventDefault();
    go(link.href, { stay: "stay" in link.dataset, back: link.matches(".crumb") });
  }
  const button = event.target.closest("button[data-action]");
  if (button) confirmAction({ ...button.dataset }, refresh);
});
main.addEventListener("input", ({ target }) => {
  go(withQuery({ [target.name]: target.value }), { replace: target.matches("input"), stay: true });
});
find("#theme").addEventListener("click", switchTheme);
find("#help").addEventListener("click", () => find("#keys").showModal());
// The browser would scroll before the view is there.
history.scrollRestoration = "manual";
addEventListener("popstate", () => arrive({ back: true }));
document.addEventListener("visibilitychange", refresh);
listenToKeys({ go, settled, switchTheme });
applyTheme();
refresh();
