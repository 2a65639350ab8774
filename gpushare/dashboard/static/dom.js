// Describes elements, and changes the document only where it differs, so that focus, scroll and
// selected text outlast each update. A string can only become a text node or an attribute.

const TURNS_TEXT = /[\u202a-\u202e\u2066-\u2069]/g;
const described = new WeakMap();

/** `tag` may have classes: "span.dim". `key` keeps an element with its item when a list changes. */
export function h(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const hasProps = children[0]?.constructor === Object && !children[0].tag;
  const { key = tag, class: more, ...props } = hasProps ? children.shift() : {};
  props.class = [...classes, more].flat().filter(Boolean).join(" ") || null;
  return { tag: name, key: `${name} ${key}`, props, children };
}

export function render(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, children);
  // An element that is moved loses the focus.
  if (focused !== document.activeElement && focused?.isConnected) {
    focused.focus({ preventScroll: true });
  }
}

function patchChildren(parent, children) {
  const spare = Map.groupBy(parent.childNodes, (node) => described.get(node)?.key ?? node.nodeName);
  const nodes = children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => patch(spare.get(child.tag ? child.key : "#text")?.shift(), child));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patch(node, wanted) {
  if (!wanted.tag) {
    const text = String(wanted).replace(TURNS_TEXT, "?");
    if (node && node.data !== text) node.data = text;
    return node ?? document.createTextNode(text);
  }
  node ??= document.createElement(wanted.tag);
  const before = described.get(node)?.props ?? {};
  described.set(node, { key: wanted.key, props: wanted.props });
  // First, as a select's value must be among its options.
  patchChildren(node, wanted.children);
  for (const name of Object.keys({ ...before, ...wanted.props })) {
    setProperty(node, name, wanted.props[name], before[name]);
  }
  return node;
}

function setProperty(node, name, value, before) {
  if (name === "value") {
    if (node.value !== value) node.value = value;
  } else if (value === before) {
    return;
  } else if (name.startsWith("on")) {
    node[name] = value;
  } else if (name.startsWith("--")) {
    // The content security policy allows no style attribute.
    node.style.setProperty(name, value ?? "");
  } else if (value == null || value === false) {
    node.removeAttribute(name);
  } else {
    node.setAttribute(name, value === true ? "" : value);
  }
}
