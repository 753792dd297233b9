// Streams a job's output into the log pane, if the screen has one.

import { Refusal, request } from "./api.js";
import { h } from "./dom.js";

const MOST_LINES = 5000;
const RETRY_MS = 5000;

let following;

export function syncLog() {
  // A browser allows six connections to a server, so hidden tabs must not keep theirs.
  const pane = document.hidden ? null : document.querySelector("pre.log");
  if (pane === following?.pane) return;
  following?.stop.abort();
  following = pane && { pane, stop: new AbortController() };
  if (following) follow(following);
}

async function follow(own) {
  const { pane, stop } = own;
  let problem;
  try {
    const response = await request(pane.dataset.source, { signal: stop.signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let isFirst = true;
    for await (const lines of batches(reader)) {
      problem = lines.find((line) => line.error)?.error;
      const output = lines.filter((line) => !line.error);
      // What an earlier try has shown stays until this one has something to show instead.
      if (isFirst && output.length) pane.replaceChildren();
      isFirst &&= !output.length;
      append(pane, output.map(lineOf));
    }
  } catch (error) {
    problem = error instanceof Refusal ? error.message : "the stream broke off";
  }
  if (stop.signal.aborted) return;
  pane.querySelector(".end")?.remove();
  append(pane, [problem ? h("div.end.trouble", `Cannot read the log: ${problem}`) : h("div.end", "End of the log")]);
  if (problem) setTimeout(() => following === own && follow(own), RETRY_MS);
}

async function* batches(reader) {
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    yield lines.slice(-MOST_LINES).map((line) => JSON.parse(line));
  }
}

function lineOf({ text, source, notice }) {
  return h(notice ? "div.remark" : "div", source && h("span.source", `${source} `), text || " ");
}

function append(pane, lines) {
  const isAtEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 40;
  pane.append(...lines);
  for (let extra = pane.childElementCount - MOST_LINES; extra > 0; extra--) pane.firstChild.remove();
  if (isAtEnd) pane.scrollTop = pane.scrollHeight;
}
