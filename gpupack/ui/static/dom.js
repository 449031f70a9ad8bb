// Building and updating elements. A string only ever becomes a text node, so cluster text is never markup.

/** Return a new element. `name` is like "span.tag.bad". Attributes and children that are null or false are left out. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    for (const [key, value] of Object.entries(children.shift())) setAttribute(element, key, value);
  }
  element.append(...present(children));
  return element;
}

/** Make an element's children equal to `children`. Unchanged nodes stay, and so do focus and selected text. */
export function update(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const keys = new Set(wanted.map(keyOf));
  for (const child of [...parent.childNodes]) if (keyOf(child) && !keys.has(keyOf(child))) child.remove();

  const keyed = new Map([...parent.childNodes].filter(keyOf).map((child) => [keyOf(child), child]));
  wanted.forEach((next, index) => {
    const here = parent.childNodes[index] ?? null;
    const current = keyed.get(keyOf(next)) ?? here;
    if (current?.nodeName !== next.nodeName || keyOf(current) !== keyOf(next)) return parent.insertBefore(next, here);
    if (current !== here) parent.insertBefore(current, here);
    patch(current, next);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

let focused = null; // the page's element that last had the focus, and how to find its like

addEventListener("focusin", ({ target }) => {
  if (!target.closest("dialog")) focused = { target, like: target.dataset.focus, section: target.closest("section")?.id };
});
addEventListener("pointerdown", ({ target }) => target.closest("a, dialog") || (focused = null));

/** Give the focus back if drawing has dropped it: to the same element, to its like, or else to its section. */
export function restoreFocus() {
  const now = document.activeElement;
  if (!focused || (now !== document.body && !now.closest("dialog:not([open])"))) return;
  const like = [...document.querySelectorAll("[data-focus]")].find((each) => each.dataset.focus === focused.like);
  const found = focused.target.isConnected ? focused.target : like ?? document.getElementById(focused.section);
  found?.focus({ preventScroll: true });
}

function patch(current, next) {
  if (current instanceof Text) {
    if (current.data !== next.data) current.data = next.data;
    return;
  }
  for (const name of new Set([...current.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (current.getAttribute(name) !== value) setAttribute(current, name, value);
  }
  update(current, ...next.childNodes);
}

function setAttribute(element, name, value) {
  if (value === null || value === false) element.removeAttribute(name);
  else if (name === "style") element.style.cssText = value; // the page's CSP forbids setting the attribute
  else element.setAttribute(name, value);
}

const keyOf = (node) => node.dataset?.key;
const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
