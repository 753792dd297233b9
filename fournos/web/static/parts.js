// What several screens are made of.

import { h } from "./dom.js";

export const number = (value, digits = 0) =>
  value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
export const percent = (part, whole) => `${whole ? Math.round((100 * part) / whole) : 0}%`;
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const capital = (word) => word.charAt(0).toUpperCase() + word.slice(1);

export const text = (cell) => h(`span.${cell.tone}`, cell.text);
export const pill = (cell) => h(`span.pill.${cell.tone}`, cell.text === "-" ? "New" : cell.text);
export const amounts = (cell) =>
  h(`span.${cell.tone}`, cell.text.replace(/(\d)x(\w+)(,?)/g, (_, n, type, more) => `${n} × ${type.toUpperCase()}${more && ", "}`));
export const empty = (...words) => h("p.empty", words);

export const jobPath = (job) => `/jobs/${encodeURIComponent(job.namespace)}/${encodeURIComponent(job.name)}`;
export const jobLink = (job) => h("a.job", { href: jobPath(job) }, job.name);

export function card(title, aside, ...body) {
  return h("section.card", { "data-key": title }, h("header", h("h2", title), aside), body);
}

/** This view's address with other parameters. Any change but of the page leads to the first page. */
export function withQuery(changes) {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries({ page: "", ...changes })) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  return location.pathname + (query.size ? `?${query}` : "");
}

/** Links that set one parameter. Each choice is its value, and then what it shows. */
export function tabs(label, name, current, choices) {
  const link = ([value, ...shown]) =>
    h("a", { href: withQuery({ [name]: value }), "aria-current": value === current && "true", "data-stay": true }, shown);
  return h("nav.tabs", { "aria-label": label }, choices.map(link));
}

/** A menu that sets one parameter. It also offers a value from the address that is not among its choices. */
export function menu(label, name, query, choices) {
  const current = query.get(name) ?? "";
  const all = choices.some(([value]) => value === current) ? choices : [...choices, [current, current]];
  const options = all.map(([value, shown]) => h("option", { value, selected: value === current }, shown));
  return h("select", { name, "aria-label": label, "data-key": name }, options);
}

export function fields(cells) {
  return h("dl.fields", Object.entries(cells).map(([name, cell]) => [h("dt", name), h("dd", text(cell))]));
}

export function table(rows) {
  const heading = (name) => h("th", { scope: "col" }, capital(name.toLowerCase()).replace(/\bgpu/i, "GPU"));
  const line = (row) => h("tr", Object.values(row).map((cell) => h("td", text(cell))));
  return h("div.scrolls", h("table", h("thead", h("tr", Object.keys(rows[0]).map(heading))), h("tbody", rows.map(line))));
}
