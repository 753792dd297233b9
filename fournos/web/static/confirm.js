// Asks before a job is changed. The question is about the job that was on the screen, which its UID stands for.

import { Refusal, request } from "./api.js";
import { capital } from "./parts.js";

const find = (id) => document.getElementById(id);

export function confirmAction({ action, consequence, name, path, uid }, onDone) {
  const proceed = find("proceed");
  find("question").textContent = `${capital(action)} ${name}?`;
  find("consequence").textContent = consequence;
  find("refusal").textContent = "";
  proceed.textContent = capital(action);
  proceed.className = action === "stop" ? "danger" : "primary";
  proceed.onclick = async () => {
    proceed.disabled = true;
    try {
      await request(`${path}/${action}?${new URLSearchParams({ uid })}`, { method: "POST" });
      find("confirm").close();
      onDone();
    } catch (error) {
      find("refusal").textContent = error instanceof Refusal ? capital(error.message) : "`fournos ui` does not answer.";
    }
    proceed.disabled = false;
  };
  find("confirm").showModal();
}
