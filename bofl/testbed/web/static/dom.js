// Makes elements, and brings the page up to date in place. Names come from boards and users, so they only ever become text nodes.

const given = (value) => value !== null && value !== undefined && value !== false;

export function h(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) if (given(value)) made.setAttribute(name, value === true ? "" : value);
  made.append(...children.flat(Infinity).filter((child) => given(child) && child !== ""));
  return made;
}

// Make `shown` like `fresh` while keeping its nodes, and with them the focus, typed text, selection and scroll.
// Siblings are matched by their attribute `key`, or else in order among those of one tag and class.
export function morph(shown, fresh) {
  if (shown.nodeType === Node.TEXT_NODE) {
    if (shown.data !== fresh.data) shown.data = fresh.data;
    return;
  }
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value === shown.getAttribute(name)) continue;
    value === null ? shown.removeAttribute(name) : shown.setAttribute(name, value);
  }
  if (!shown.localName.includes("-")) morphChildren(shown, fresh);  // a custom element looks after its own
}

const identity = (node) => `${node.nodeName} ${node.getAttribute?.("key") ?? node.className}`;

function morphChildren(shown, fresh) {
  const spare = Map.groupBy(shown.childNodes, identity);
  const wanted = [...fresh.childNodes].map((child) => {
    const kept = spare.get(identity(child))?.shift();
    if (kept) morph(kept, child);
    return kept ?? child;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  // A node that is moved loses the focus, so the others move around the one that has it.
  const focused = wanted.find((node) => node.contains(document.activeElement));
  let cursor = shown.firstChild;
  for (const node of wanted) {
    if (node === cursor || node === focused) cursor = node.nextSibling;
    else shown.insertBefore(node, cursor);
  }
}

// Make a change, and scroll by as much as it has moved what has the focus or lies under the mouse.
export function holdingStill(change) {
  const top = (element) => element.getBoundingClientRect().top;
  const anchor = [...document.querySelectorAll("main :hover"), document.querySelector("main :focus")]
    .findLast((element) => element && top(element) >= 0 && top(element) < innerHeight);
  const before = anchor && top(anchor);
  change();
  if (anchor?.isConnected && scrollY > 0) scrollBy(0, top(anchor) - before);
}
