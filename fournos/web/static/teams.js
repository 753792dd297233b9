// Who uses the fleet: each team's share and GPUs now, and GPU-hours over time.

import { h } from "./dom.js";
import { amounts, card, empty, number, percent, sum, tabs, text } from "./parts.js";

const PERIODS = [["7", "7 days"], ["", "30 days"], ["90", "90 days"]];
const GROUPINGS = [["", "Team"], ["owner", "Owner"], ["cluster", "Cluster"], ["gpu-type", "GPU type"]];
const MOST_ROWS = 50;

export const title = () => "Teams";

export function render({ teams, capacity, hours, warnings }, { frame, query }) {
  return [
    h("div.heading", h("h1", "Teams")),
    h("div.teams", teams.map((each) => team(each, capacity, frame))),
    card(
      "GPU-hours",
      tabs("Period", "days", query.get("days") ?? "", PERIODS),
      warnings.map((warning) => h("p.notice.warning", warning)),
      hours ? h("div.pair.wide-first", daily(hours, teams), ranking(hours, query)) : !warnings.length && empty("Reading…"),
    ),
  ];
}

function team({ name, namespace, share, gpus, held: used, cells }, capacity, frame) {
  const lost = sum(Object.values(gpus)) - used;
  const jobs = `/jobs?${new URLSearchParams({ namespace })}`;
  const figure = (label, cell) => h("div", h("dt", label), h("dd", amounts(cell)));
  return h(
    "section.card.team-card",
    { "data-key": name },
    h("header", h("h2", Object.hasOwn(frame.teams, namespace) ? h("a", { href: jobs }, name) : name), h("span.faint", `weight ${cells.WEIGHT.text}`)),
    h("p.figure", h("b", number(used)), h("span.faint", ` GPUs · ${percent(used, capacity)} of ${number(capacity)} usable`)),
    h(
      "div.share",
      { style: `--used-part: ${capacity ? Math.min(1, used / capacity) : 0}; --share: ${share}` },
      h("i"),
      h("span", `share ${cells.SHARE.text}`),
    ),
    h("dl.figures", figure("Admitted", cells.ADMITTED), figure("Waiting", cells.WAITING), figure("Holds", cells.GPUS)),
    lost > 0 && h("p.notice.warning", `It holds ${number(lost)} more on clusters that are lost.`),
    cells.LIMITS.text !== "-" && h("p.faint", `Limits: ${cells.LIMITS.text}`),
  );
}

const hoursOf = (value) => number(value, value < 100 ? 1 : 0);

function daily({ days, teams: counted }, teams) {
  const total = sum(days.map((day) => day.gpuHours));
  const lost = sum(days.map((day) => day.lostGpuHours));
  const most = Math.max(...days.map((day) => day.gpuHours));
  // The wait for a restart is lost too, so a day can lose more than it used.
  const height = (hours) => `height: ${most && (100 * Math.max(0, hours)) / most}%`;
  const column = ({ day, gpuHours, lostGpuHours }) =>
    h(
      "div",
      { title: `${day}: ${hoursOf(gpuHours)} GPU-hours, ${hoursOf(lostGpuHours)} lost to faults` },
      h("i.gpu.lost", { style: height(Math.min(lostGpuHours, gpuHours)) }),
      h("i.gpu.used", { style: height(gpuHours - lostGpuHours) }),
    );
  const whose = counted.length < teams.length ? ` of ${counted.join(", ")}` : "";
  return h(
    "div",
    h("p.figure", h("b", hoursOf(total)), h("span.faint", ` GPU-hours${whose} · ${hoursOf(lost)} lost to faults`)),
    h("div.days", { role: "img", "aria-label": `GPU-hours by day, at most ${hoursOf(most)}` }, days.map(column)),
    h("div.axis", h("span", days[0].day), h("span", `busiest day: ${hoursOf(most)}`), h("span", `${days.at(-1).day} UTC`)),
  );
}

function ranking({ rows }, query) {
  const most = rows[0]?.gpuHours || 1;
  const row = ({ name, gpuHours, lostGpuHours }) =>
    h(
      "tr",
      h("td", text(name), h("div.meter", { style: `width: ${(100 * gpuHours) / most}%` })),
      h("td.amount", hoursOf(gpuHours)),
      h(lostGpuHours ? "td.amount.bad" : "td.amount.faint", hoursOf(lostGpuHours)),
    );
  const head = h("tr", h("th", "Name"), h("th.amount", "GPU-hours"), h("th.amount", "Lost"));
  return h(
    "div",
    tabs("Summed by", "by", query.get("by") ?? "", GROUPINGS),
    rows.length ? h("table.hours", h("thead", head), h("tbody", rows.slice(0, MOST_ROWS).map(row))) : empty("None in this time."),
    rows.length > MOST_ROWS && h("p.faint", `\`fournos usage\` lists all ${number(rows.length)}.`),
  );
}
