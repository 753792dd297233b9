// Builds elements and keeps them current. A string always becomes a text node: nothing here parses HTML.

/** h("a.name.big", {href}, ...children). Empty children and false attributes are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null && value !== false) setAttribute(element, name, value === true ? "" : value);
  }
  element.append(...rest.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

function setAttribute(element, name, value) {
  // The content security policy allows styles only through the CSSOM.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/**
 * Makes the children of `parent` equal to `wanted` in place, so that focus, selection and scrolling survive an update.
 * An element with `data-key` is matched by that key. One with `data-own` has children that somebody else looks after.
 */
export function update(parent, wanted) {
  const focused = document.activeElement;
  merge(parent, wanted);
  // An element loses the focus when it is moved.
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function merge(parent, wanted) {
  const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const unused = Map.groupBy(parent.childNodes, identity);
  const pairs = wanted.map((node) => [unused.get(identity(node))?.shift(), node]);
  for (const node of [...unused.values()].flat()) node.remove();
  let place = parent.firstChild;
  for (const [old, node] of pairs) {
    if (old) patch(old, node);
    if (old && old === place) place = place.nextSibling;
    else parent.insertBefore(old ?? node, place);
  }
}

function patch(old, node) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (old.data !== node.data) old.data = node.data;
    return;
  }
  const value = node.value;
  for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const each of node.attributes) {
    if (old.getAttribute(each.name) !== each.value) setAttribute(old, each.name, each.value);
  }
  if (!node.hasAttribute("data-own")) merge(old, [...node.childNodes]);
  if (old.matches("input, select") && old.value !== value && old !== document.activeElement) old.value = value;
}
