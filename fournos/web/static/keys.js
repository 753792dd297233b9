// The shortcuts. Everything else is a link, a button or a field, which the keyboard reaches anyway.

export const jobLinks = () => [...document.querySelectorAll("a.job")];

export function listenToKeys({ go, settled, switchTheme }) {
  // The rows on the screen may still be those of the letters before.
  const toResults = async () => {
    await settled();
    if (document.activeElement.matches("input")) step(1);
  };
  const shortcuts = {
    1: () => go("/"),
    2: () => go("/jobs"),
    3: () => go("/teams"),
    j: () => step(1),
    k: () => step(-1),
    d: switchTheme,
    "?": () => document.querySelector("#keys").showModal(),
    "/": async () => {
      if (location.pathname !== "/jobs") await go("/jobs");
      document.querySelector("input[type=search]")?.focus();
    },
  };
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    const leaveSearch = { Escape: () => event.target.blur(), Enter: toResults, ArrowDown: toResults };
    const keys = event.target.matches("input") ? leaveSearch : event.target.matches("select") ? {} : shortcuts;
    if (!Object.hasOwn(keys, event.key)) return;
    event.preventDefault();
    keys[event.key]();
  });
}

function step(by) {
  const links = jobLinks();
  links[Math.max(0, links.indexOf(document.activeElement) + by)]?.focus();
}
