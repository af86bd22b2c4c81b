// Makes and updates elements. Text enters the page only as text nodes, never as markup.

export const find = (selector) => document.querySelector(selector);

// A child is an element or a text. Empty ones are left out.
export function element(tag, attributes, ...children) {
  const made = document.createElement(tag);

  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.filter(Boolean));
  return made;
}

// Only what differs is touched, so the page stays live while a selection or the focus stays put.
// Children are matched by `data-key`, or else by their place.
export function update(parent, ...children) {
  const present = byKey([...parent.childNodes]);
  const wanted = [...byKey(children.filter(Boolean).map(asNode))]
    .map(([key, fresh]) => (present.has(key) ? patch(present.get(key), fresh) : fresh));

  for (const node of present.values()) if (!wanted.includes(node)) node.remove();
  wanted.forEach((node, place) => moveTo(parent, node, place));
}

const asNode = (child) => (typeof child === 'string' ? document.createTextNode(child) : child);

function byKey(nodes) {
  const keyed = new Map();

  nodes.forEach((node, place) => {
    const key = `${node.nodeName} ${node.dataset?.key ?? place}`;
    keyed.set(keyed.has(key) ? place : key, node);
  });
  return keyed;
}

function patch(node, fresh) {
  if (node.isEqualNode(fresh)) return node;
  if (node.nodeType === Node.TEXT_NODE) return fresh;
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) node.setAttribute(name, value);
  update(node, ...fresh.childNodes);
  return node;
}

// To move a node is to lose its selection, so those before it make way, and are put back after.
function moveTo(parent, node, place) {
  const isSelected = node.parentNode === parent && document.getSelection().containsNode(node, true);

  while (isSelected && parent.childNodes[place] !== node) parent.childNodes[place].remove();
  if (parent.childNodes[place] !== node) parent.insertBefore(node, parent.childNodes[place] ?? null);
}

export const code = (text) => element('code', {}, text);
export const figure = (label, value, tone = '') => (
  element('div', { 'data-key': label }, element('dt', {}, label), element('dd', { class: tone }, value)));
