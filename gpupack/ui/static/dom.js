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

  wanted.forEach((next, index) => {
    const current = parent.childNodes[index];
    if (current?.nodeName === next.nodeName && keyOf(current) === keyOf(next)) patch(current, next);
    else parent.insertBefore(next, current ?? null);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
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
