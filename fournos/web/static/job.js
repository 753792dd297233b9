// One job: why it waits, its attempts across the clusters, and its log.

import { h } from "./dom.js";
import { capital, card, empty, fields, menu, percent, pill, table } from "./parts.js";

const TICKS = 4;
const TIME_COLOURS = { Queued: "closed", Starting: "free", Running: "used", Lost: "lost" };
// Those past this are reached through the address.
const MOST_WORKERS = 256;

export const title = (path) => decodeURIComponent(path.split("/").at(-1));

export function render(screen, { path, query, listAddress }) {
  const name = title(path);
  const crumb = h("a.crumb", { href: listAddress }, "Jobs");
  if (screen.missing) return [h("div.heading", crumb, h("h1", name)), h("section.card", empty(screen.missing))];
  const { Name, Phase, ...details } = screen.details;
  const button = ([action, consequence]) =>
    h(
      action === "stop" ? "button.risky" : "button",
      { "data-action": action, "data-consequence": consequence, "data-name": name, "data-path": path, "data-uid": screen.uid },
      capital(action),
    );
  return [
    h("div.heading", crumb, h("h1", name), Phase && pill(Phase), h("div.actions", Object.entries(screen.actions).map(button))),
    h(
      "div.job-columns",
      h(
        "div.stack",
        screen.fault && card("What failed", null, h("p.message", screen.fault)),
        status(screen),
        screen.avoided.length > 0 && card("Where it could not start", null, table(screen.avoided)),
        card("Attempts", null, chart(screen.chart)),
        screen.time.length > 0 && card("Where its time went", null, timeSpent(screen.time)),
        screen.log && log(screen, path, query),
      ),
      h("div.stack", card("Details", null, fields(details)), card("History", null, history(screen.events))),
    ),
  ];
}

function status({ waits, message: [headline, ...rest], queue, clusters, warnings = [] }) {
  return card(
    waits ? "Why it waits" : "Status",
    null,
    h("p.message", headline),
    rest.length > 0 && h("pre.last-lines", rest.join("\n")),
    warnings.map((warning) => h("p.notice.warning", warning)),
    queue && fields(queue),
    clusters?.length > 0 && table(clusters),
  );
}

function chart({ start, end, lanes }) {
  const [first, last] = [Date.parse(start), Date.parse(end)];
  const minutes = (last - first) / 60_000;
  const day = minutes > 12 * 60 ? { month: "short", day: "numeric" } : {};
  const format = { ...day, hour: "2-digit", minute: "2-digit", second: minutes < 10 ? "2-digit" : undefined, hourCycle: "h23" };
  const tick = (_, index) => h("span", new Date(first + ((last - first) * index) / TICKS).toLocaleString([], format));
  const bar = ({ start, end, label, detail }) =>
    h(
      `div.span.${label.tone}`,
      { style: `--start: ${start}; --end: ${end}`, title: detail, role: "img", "aria-label": detail },
      h("span", label.text),
    );
  const lane = ({ cluster, bars }) => [
    h(cluster ? "b.lane-name" : "span.lane-name.faint", { title: cluster }, cluster ?? "Queue"),
    h("div.lane", bars.map(bar)),
  ];
  return h("div.chart", lanes.map(lane), h("div.axis", Array.from({ length: TICKS + 1 }, tick)));
}

function timeSpent(parts) {
  const swatch = (name, more) => h(`i.gpu.${TIME_COLOURS[name]}`, more);
  const key = ({ name, text, share }) => h("li", swatch(name, {}), name, h("b", text), percent(share, 1));
  const part = ({ name, share }) => share > 0 && swatch(name, { style: `flex-grow: ${100 * share}` });
  return [h("div.bar", parts.map(part)), h("ul.legend", parts.map(key))];
}

function history(events) {
  const item = ({ when, age, what }) =>
    h("li", h("span", what), h("time.age", { datetime: when, title: new Date(when).toLocaleString() }, `${age} ago`));
  return h("ol.history", { reversed: true }, events.toReversed().map(item));
}

function log({ uid, log: { attempts, workers, canMerge } }, path, query) {
  const shown = attempts.find(({ number }) => String(number) === query.get("attempt")) ?? attempts.at(-1);
  const failed = shown.failedWorker;
  const worker = (_, index) => [String(index), `Worker ${index}`];
  const merged = canMerge ? [["all", "All pods"]] : [];
  const first = failed === null ? [["", "Launcher"]] : [["", `Worker ${failed} (failed)`], ["launcher", "Launcher"]];
  const pods = [...first, ...merged, ...Array.from({ length: Math.min(workers, MOST_WORKERS) }, worker)];
  const earlier = attempts.map(({ number, cluster }) => [String(number), `Attempt ${number} on ${cluster}`]);
  const source = `${path}/log?${new URLSearchParams({ pod: query.get("pod") ?? failed ?? "", attempt: query.get("attempt") ?? "" })}`;
  return card(
    "Log",
    h(
      "div.actions",
      workers > 0 && menu("Pod", "pod", query, pods),
      (earlier.length > 1 || query.has("attempt")) && menu("Attempt", "attempt", query, [["", "Follow the job"], ...earlier]),
    ),
    h("pre.log", { "data-key": `${uid} ${source}`, "data-source": source, "data-own": true, tabindex: 0, "aria-label": "Log" }),
  );
}
