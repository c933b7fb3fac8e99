// Builds elements, and updates the DOM in place. A string always becomes a text node, never markup.

/** @typedef {Node | string | number | false | null | undefined | Children} Child */
/** @typedef {Child[]} Children */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Props */

const HANDLERS = ['onclick', 'onsubmit', 'onchange', 'onkeydown'];

/** @param {Child} child @returns {Node[]} */
function nodesOf(child) {
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  if (child === false || child === null || child === undefined || child === '') return [];
  return [child instanceof Node ? child : document.createTextNode(String(child))];
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Props | string} [props] A string is the class. @param {Children} children
 */
export function h(tag, props = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(typeof props === 'string' ? { class: props } : props)) {
    if (typeof value === 'function') Reflect.set(element, name, value);
    else if (value === true) element.setAttribute(name, '');
    else if (value !== false && value !== null && value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...nodesOf(children));
  return element;
}

/** @param {Node} node */
const keyOf = (node) => (node instanceof Element ? node.getAttribute('data-key') : null);

/** @param {Node} old @param {Node} next */
function update(old, next) {
  if (!(old instanceof Element && next instanceof Element)) {
    if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
    return;
  }
  if (old.hasAttribute('data-fixed')) return;
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    // Keep a <details> open or closed, as the user left it.
    if (name === 'open' || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) Reflect.set(old, name, Reflect.get(next, name));
  reconcile(old, [...next.childNodes]);
}

/** @param {Element} parent @param {Node[]} nodes */
function reconcile(parent, nodes) {
  const wanted = new Set(nodes.map(keyOf));
  /** @type {Map<string, ChildNode>} */
  const keyed = new Map();
  for (const old of [...parent.childNodes]) {
    const key = keyOf(old);
    if (key === null) continue;
    if (wanted.has(key)) keyed.set(key, old);
    else old.remove();
  }
  let at = parent.firstChild;
  /** @param {ChildNode} node */
  const drop = (node) => {
    const next = node.nextSibling;
    node.remove();
    return next;
  };
  for (const node of nodes) {
    const key = keyOf(node);
    let old = at && keyOf(at) === null && at.nodeName === node.nodeName ? at : undefined;
    if (key !== null) {
      old = keyed.get(key);
      keyed.delete(key);
      // Moving an element resets its scroll, so remove the unkeyed nodes before it instead.
      while (old && at && keyOf(at) === null) at = drop(at);
    }
    if (old) update(old, node);
    if (at && old === at) at = at.nextSibling;
    else parent.insertBefore(old ?? node, at);
  }
  while (at) at = drop(at);
}

/**
 * Makes `parent` hold `children`, reusing its elements, so that focus, typing, scroll and open panels survive.
 * Elements are matched by `data-key`, or else by position. An element with `data-fixed` is not updated.
 * @param {Element} parent @param {Children} children
 */
export function patch(parent, ...children) {
  const focused = document.activeElement;
  reconcile(parent, nodesOf(children));
  if (focused instanceof HTMLElement && focused.isConnected && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}

/** @param {string} id The id of an element in index.html. */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
