// The queue. The server filters and pages it, so the browser holds one page however many jobs there are.

import { h } from "./dom.js";
import { amounts, capital, empty, jobLink, jobPath, menu, number, pill, sum, tabs, text, withQuery } from "./parts.js";

export const title = () => "Jobs";

export function render(screen, { frame, query }) {
  const teams = Object.keys(frame.teams).length > 1 && frame.teams;
  const count = (value) => h("span.count", number(value));
  const states = Object.entries(screen.counts).map(([state, value]) => [state, capital(state), count(value)]);
  const all = ["", "All", count(sum(Object.values(screen.counts)))];
  const none = query.size
    ? empty("No job matches. ", h("a.more", { href: "/jobs" }, "Show all"))
    : empty(`There are no jobs${frame.whose ? ` of ${frame.whose}` : ""} yet. \`fournos submit\` makes one.`);
  return [
    h("div.heading", h("h1", "Jobs"), frame.whose && h("span.faint", `of ${frame.whose}`), tabs("State", "state", query.get("state") ?? "", [all, ...states])),
    h("section.card.flush", filters(screen, teams, query), screen.jobs.length ? list(screen, teams) : none),
  ];
}

function filters({ owners, clusters }, teams, query) {
  const same = (names) => names.map((name) => [name, name]);
  const label = "Search names, owners and messages";
  return h(
    "div.filters",
    { role: "search", "data-key": "filters" },
    h("input", { type: "search", name: "q", value: query.get("q"), placeholder: label, "aria-label": label, maxlength: 200 }),
    teams && menu("Team", "namespace", query, [["", "All teams"], ...Object.entries(teams)]),
    menu("Owner", "owner", query, [["", "All owners"], ...same(owners)]),
    menu("Cluster", "cluster", query, [["", "All clusters"], ...same(clusters)]),
  );
}

function list({ jobs, page }, teams) {
  const columns = ["Name", "Phase", teams && "Team", "Owner", "GPUs", "Cluster", "Age", "Status"].filter(Boolean);
  const head = h("tr", columns.map((name) => h(`th.${name.toLowerCase()}`, { scope: "col" }, name)));
  return [h("table.jobs", h("thead", head), h("tbody", jobs.map((job) => row(job, teams)))), pager(page)];
}

function row({ cells, ...job }, teams) {
  const isPinned = cells.CLUSTER.text === "-" && cells.PIN.text !== "-";
  return h(
    "tr",
    { "data-key": jobPath(job) },
    h("td.name", jobLink(job)),
    h("td.phase", pill(cells.PHASE)),
    teams && h("td.team", teams[job.namespace]),
    h("td.owner", { title: cells.OWNER.text }, text(cells.OWNER)),
    h("td.gpus", amounts(cells.GPUS)),
    h("td.cluster", isPinned ? h("span.faint", `pin: ${cells.PIN.text}`) : text(cells.CLUSTER)),
    h("td.age", cells.AGE.text),
    h("td.status", { title: cells.MESSAGE.text }, h("span.why", cells.MESSAGE.text)),
  );
}

function pager({ number: current, last, total }) {
  const link = (label, page, rel) =>
    h("a.button", { href: page >= 1 && page <= last && withQuery({ page: String(page) }), rel }, label);
  return h(
    "footer.pager",
    h("span.faint", `${number(total)} ${total === 1 ? "job" : "jobs"}`, last > 1 && ` · page ${current} of ${number(last)}`),
    last > 1 && [link("Previous", current - 1, "prev"), link("Next", current + 1, "next")],
  );
}
