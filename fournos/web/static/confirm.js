// Asks before a job is changed. The question is about the job that was on the screen, which its UID stands for.

import { Refusal, request } from "./api.js";
import { capital } from "./parts.js";

const PATIENCE_MS = 30_000;
const TAKEN = {
  stop: "has been told to stop",
  suspend: "has been suspended",
  resume: "has been resumed",
  retry: "will run again",
};

const find = (id) => document.getElementById(id);
// The question that the dialog holds.
let current;

export function confirmAction(question, onDone) {
  const { action, consequence } = question;
  show(question, { consequence });
  find("proceed").textContent = capital(action);
  find("proceed").className = action === "stop" ? "danger" : "primary";
  find("proceed").onclick = () => send(question).then(onDone);
}

async function send(question) {
  const { action, name, path, uid } = question;
  show(question, { outcome: "The request is on its way. Closing this does not take it back." });
  try {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    await request(`${path}/${action}?${new URLSearchParams({ uid })}`, { method: "POST", signal });
    // Whoever has closed the dialog meanwhile may think that nothing happened.
    if (current === question && find("confirm").open) find("confirm").close();
    else tell(question, { outcome: `${name} ${TAKEN[action]}.` });
  } catch (error) {
    const said = error instanceof Refusal ? capital(error.message) : "No answer came from `fournos ui`";
    const isRefused = error instanceof Refusal && error.status < 500;
    const effect = isRefused ? "Nothing was changed." : "The request may have arrived all the same; the job's page will show it.";
    tell(question, { outcome: `${said}. ${effect}`, tone: "bad" });
  }
}

/** Waits for its turn, if the dialog is asking about something else. */
function tell(question, words) {
  if (current === question || !find("confirm").open) show(question, words);
  else find("confirm").addEventListener("close", () => tell(question, words), { once: true });
}

/** Only a question can be cancelled or confirmed. */
function show(question, { consequence = "", outcome = "", tone = "" }) {
  current = question;
  find("question").textContent = `${capital(question.action)} ${question.name}${outcome ? "" : "?"}`;
  find("consequence").textContent = consequence;
  find("outcome").textContent = outcome;
  find("outcome").className = tone;
  find("proceed").hidden = Boolean(outcome);
  find("dismiss").textContent = outcome ? "Close" : "Cancel";
  if (!find("confirm").open) find("confirm").showModal();
  find("dismiss").focus();
}
