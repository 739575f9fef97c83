// Makes and updates elements. Whatever is a string becomes a text node, so nothing from the cluster is ever markup.

const SVG_TAGS = new Set(["svg", "rect", "line", "text"]);
// Controls, and the marks that reorder a line: a command must read as it will run.
// eslint-disable-next-line no-control-regex
const UNSAFE = /[\u0000-\u0008\u000b-\u001f\u007f-\u009f\u202a-\u202e\u2066-\u2069]/g;

export const clean = (text) => String(text).replace(UNSAFE, "\ufffd");

const isAbsent = (value) => value == null || value === false;

/** An element such as `h("p.dim", {title}, text)`. Absent children and attributes are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (!isAbsent(value)) element.setAttribute(name, clean(value));
    }
  }
  element.append(...nodes(children));
  return element;
}

function nodes(children) {
  const present = children.flat(Infinity).filter((child) => !isAbsent(child) && child !== "");
  return present.map((child) => (child instanceof Node ? child : document.createTextNode(clean(child))));
}

const identity = (node) => `${node.nodeName} ${node.getAttribute?.("class")} ${node.dataset?.key}`;

/**
 * Makes the children of `parent` like `children`, and touches only what differs, so focus, selected text and scroll
 * positions stay. An element is matched by its tag, class and `data-key`.
 */
export function show(parent, ...children) {
  match(parent, nodes(children));
}

function match(parent, wanted) {
  const present = new Map();
  for (const node of parent.childNodes) {
    const key = identity(node);
    present.set(key, [...(present.get(key) ?? []), node]);
  }
  const result = wanted.map((node) => {
    const old = present.get(identity(node))?.shift();
    if (old) adopt(old, node);
    return old ?? node;
  });
  arrange(parent, result);
}

function adopt(old, node) {
  if (old.isEqualNode(node)) return;
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = node.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  match(old, [...node.childNodes]);
}

/** Gives `parent` exactly these children. To move an element would blur it, so the others move round the focus. */
export function arrange(parent, children) {
  const kept = new Set(children);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const child of children) {
    if (child.contains(document.activeElement)) {
      while (next !== child) {
        const passed = next;
        next = next.nextSibling;
        passed.remove();
      }
    }
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}
