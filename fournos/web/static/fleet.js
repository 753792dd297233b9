// The fleet: every cluster, node and GPU, what is next in the queue, and what has lately been failed over.

import { h } from "./dom.js";
import { amounts, card, empty, jobLink, number, percent, pill, sum, table, text } from "./parts.js";

const STATES = { used: "In use", free: "Free", closed: "Closed", avoided: "Avoided", lost: "Lost" };
// A node with more GPUs than this, such as slices, is drawn as a bar.
const MOST_CELLS = 16;
// With more nodes than this, their names are only in their tooltips.
const MOST_LABELS = 24;
const LONGEST_LABEL = 11;

export const title = () => "Fleet";

export function render(screen, { frame: { whose } }) {
  const ofWhom = whose ? ` of ${whose}` : "";
  const none = empty(`There are no clusters in namespace ${screen.clustersNamespace}. See \`fournos cluster add\`.`);
  return [
    h("h1.unseen", "Fleet"),
    summary(screen, ofWhom),
    screen.clusters.length ? h("div.clusters", screen.clusters.map(cluster)) : h("section.card", none),
    h("div.pair", upNext(screen, ofWhom), failovers(screen, ofWhom)),
    screen.worstNodes.rows.length > 0 && worstNodes(screen.worstNodes, ofWhom),
  ];
}

function summary({ gpus, counts, others }, ofWhom) {
  const total = sum(Object.values(gpus));
  const key = (state) => h("li", h(`i.gpu.${state}`), STATES[state], h("b", number(gpus[state])));
  const figure = (label, state) =>
    h(
      "a.card.figure",
      { href: `/jobs?state=${state}` },
      h("span.label", label, ofWhom),
      h("b", number(counts[state])),
      ofWhom && h("span.others", state in others ? `Other teams: ${number(others[state])}` : "\u00a0"),
    );
  return h(
    "div.summary",
    h(
      "section.card.figure.capacity",
      h("span.label", "GPUs in use"),
      h("p", h("b", number(gpus.used)), h("span.faint", ` of ${number(total)} · ${percent(gpus.used, total)}`)),
      bar(gpus),
      h("ul.legend", Object.keys(STATES).map(key)),
    ),
    figure("Running jobs", "running"),
    figure("Waiting jobs", "waiting"),
    figure("Failed jobs", "failed"),
  );
}

function bar(gpus) {
  const part = ([state, count]) => count > 0 && h(`i.gpu.${state}`, { style: `flex-grow: ${count}` });
  return h("div.bar", Object.entries(gpus).map(part));
}

function cluster({ name, health, message, lock, pools }) {
  const link = h("a", { href: `/jobs?${new URLSearchParams({ cluster: name })}`, title: `The jobs on ${name}` }, name);
  return h(
    `section.card.cluster.is-${message.tone}`,
    { "data-key": name },
    h("header", h("h2", link), pill(health)),
    message.text && h(`p.notice.${message.tone}`, message.text),
    lock && h("p.notice.moved", `Locked by ${lock}`),
    pools.length ? pools.map(pool) : empty("No GPUs are known."),
  );
}

function pool({ gpuType, model, gpus, largestPod, nodes }) {
  const free = `${number(gpus.free)} of ${number(sum(Object.values(gpus)))} free`;
  const largest = largestPod > 0 && largestPod < gpus.free && `, up to ${largestPod} on a node`;
  return h(
    "div.pool",
    h("p", h("b", { title: model }, gpuType.toUpperCase()), h("span.faint", free, largest)),
    nodes.length ? h(nodes.length > MOST_LABELS ? "ul.nodes.dense" : "ul.nodes", nodes.map(node)) : bar(gpus),
  );
}

function node({ name, count, gpus, note }) {
  const cells = ([state, length]) => Array.from({ length }, () => h(`i.gpu.${state}`));
  const label = `${name || `${number(count)} more`}: ${note}`;
  return h(
    `li.node.is-${Object.keys(gpus).at(-1)}${name ? "" : ".many"}`,
    { title: label },
    h(
      "div",
      { role: "img", "aria-label": label },
      sum(Object.values(gpus)) > MOST_CELLS ? bar(gpus) : h("div.cells", Object.entries(gpus).map(cells)),
    ),
    h("span", { "aria-hidden": "true" }, shortName(name) || `× ${number(count)}`),
  );
}

/** A cloud's nodes share their domain and the start of their names. */
function shortName(name) {
  const host = name.replace(/\.[a-z].*/, "");
  return host.length > LONGEST_LABEL ? `…${host.slice(1 - LONGEST_LABEL)}` : host;
}

function upNext({ next, counts, others }, ofWhom) {
  const item = ({ cells, ...job }) => feedItem(job, amounts(cells.GPUS), cells.MESSAGE.text, cells.AGE.text);
  return card(
    "Waiting",
    counts.waiting > next.length && h("a.more", { href: "/jobs?state=waiting" }, `All ${number(counts.waiting)}`),
    next.length ? h("ul.feed", next.map(item)) : empty(`No job${ofWhom} is waiting.`),
    others.waiting > 0 && h("p.faint", `Other teams have ${number(others.waiting)} waiting. `, h("a.more", { href: "/teams" }, "By team")),
  );
}

function failovers(screen, ofWhom) {
  const item = ({ job, what, why, age }) => feedItem(job, text(what), why, `${age} ago`);
  const items = screen.failovers.map(item);
  return card("Recent failovers", null, items.length ? h("ul.feed", items) : empty(`No job${ofWhom} has had to move or restart.`));
}

function worstNodes({ days, rows, warnings }, ofWhom) {
  const period = h("span.faint", `Jobs${ofWhom}, last ${days} days`);
  return card("Nodes with the most faults", period, warnings.map((warning) => h("p.notice.warning", warning)), table(rows));
}

function feedItem(job, what, why, age) {
  return h(
    "li",
    { "data-key": `${job.namespace}/${job.name}` },
    h("p", jobLink(job), what, h("span.age", age)),
    h("p.why", { title: why }, why),
  );
}
