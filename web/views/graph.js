// The run's graph. Clicking a node opens its step.

/** @import {LiveRun} from '../lib/live-run.js' */
/** @import {Route, View} from '../lib/types.js' */
import { request } from '../lib/api.js';
import { h, patch } from '../lib/dom.js';
import { reloadOnChange } from '../lib/pace.js';
import { href, navigate, panelHref } from '../lib/route.js';
import { loadSetting, saveSetting } from '../lib/storage.js';
import { viewport } from '../lib/viewport.js';
import { errorSlot, iconButton } from './parts.js';

// The SVG is the only markup that the page parses. The server escapes its labels, and the CSP would run no script in it.
const rules = { createHTML: (/** @type {string} */ text) => text };
const policy = Reflect.get(window, 'trustedTypes')?.createPolicy('graph', rules) ?? rules;

/** @param {string} text */
function parsePicture(text) {
  const svg = new DOMParser().parseFromString(policy.createHTML(text), 'image/svg+xml').documentElement;
  if (!(svg instanceof SVGSVGElement) || svg.querySelector('parsererror')) throw new Error('The picture cannot be read.');
  // With the role of an image, the SVG would hide its nodes from a screen reader.
  svg.setAttribute('role', 'group');
  for (const node of svg.querySelectorAll('.node')) {
    const name = node.getAttribute('data-node') ?? '';
    const attributes = { 'data-key': name, tabindex: '0', role: 'button', 'aria-label': `${name}, ${node.classList[1]}` };
    for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  }
  return svg;
}

/** @param {LiveRun} live @param {AbortSignal} signal @returns {View} */
export function graphView(live, signal) {
  const port = viewport('Graph', signal);
  const problem = errorSlot();
  const trail = h('nav', { class: 'graph-trail', 'aria-label': 'Pipelines' });
  /** @type {Route} */
  let route = {};
  let direction = loadSetting('direction') ?? undefined;
  /** @type {string | undefined} */
  let drawn;
  /** @type {Element | undefined} */
  let followed;

  const nodes = () => [...port.canvas.querySelectorAll('.node')];
  /** @param {string | undefined} name A node inside a child pipeline maps to the child's own node. */
  const nodeOf = (name) => nodes().find((node) => `${name}/`.startsWith(`${node.getAttribute('data-node')}/`));
  const active = () => port.canvas.querySelector('.node.waiting, .node.running') ?? nodeOf([...live.steps.values()].at(-1)?.node);

  function decorate() {
    const chosen = nodeOf(route.node ?? live.steps.get(Number(route.step))?.node);
    for (const node of nodes()) node.setAttribute('aria-pressed', String(node === chosen));
    const target = chosen ?? active();
    // Do not follow the active node once the user has panned the graph.
    if (target && target !== followed && (chosen || !port.isMoved())) port.reveal(target);
    followed = target;
    const name = chosen?.hasAttribute('data-child') && chosen.getAttribute('data-node');
    const parts = route.child?.split('/') ?? [];
    patch(trail,
      parts.length > 0 && h('span', 'crumbs floating',
        h('a', { href: href({ run: live.id }) }, live.run.pipeline),
        parts.map((part, at) => h('a', { href: href({ run: live.id, child: parts.slice(0, at + 1).join('/') }) }, part))),
      name && h('a', { class: 'button', href: href({ run: live.id, child: name }) }, `Open the pipeline of ${name}`));
  }

  const load = reloadOnChange(async () => {
    const query = { child: route.child, direction };
    const svg = parsePicture(await (await request(`${live.path}/graph`, query)).text());
    const picture = JSON.stringify(query);
    const isNew = picture !== drawn;
    if (isNew) port.canvas.replaceChildren(svg);
    else patch(port.canvas, svg);
    drawn = picture;
    port.measure(svg.viewBox.baseVal, isNew);
    decorate();
  }, problem.report, signal);
  const refresh = () => load(`${live.version} ${direction} ${route.child}`);

  /** @param {Event} event */
  const nodeAt = ({ target }) => (target instanceof Element ? target.closest('.node') : null);
  /** @param {Element | null} node */
  const choose = (node) => node && navigate(panelHref({ node: node.getAttribute('data-node') ?? '' }));
  port.canvas.addEventListener('click', (event) => choose(nodeAt(event)));
  port.canvas.addEventListener('keydown', (event) => {
    if (event.key !== 'Enter' && event.key !== ' ') return;
    event.preventDefault();
    choose(nodeAt(event));
  });
  port.canvas.addEventListener('dblclick', (event) => {
    const node = nodeAt(event);
    if (node?.hasAttribute('data-child')) navigate(href({ run: live.id, child: node.getAttribute('data-node') ?? '' }));
  });

  function toggleDirection() {
    const box = port.canvas.getBoundingClientRect();
    direction = (direction ? direction === 'right' : box.width > 2 * box.height) ? 'down' : 'right';
    saveSetting('direction', direction);
    refresh();
  }

  return {
    element: h('div', 'graph', port.element, trail, problem.element,
      h('div', { class: 'graph-tools floating', role: 'group', 'aria-label': 'Picture' },
        iconButton('minus', 'Zoom out', { onclick: () => port.zoom(1 / 1.25) }),
        iconButton('plus', 'Zoom in', { onclick: () => port.zoom(1.25) }),
        iconButton('fit', 'Fit the whole graph', { onclick: port.fit }),
        iconButton('locate', 'Follow the active node', { onclick: () => port.follow(active()) }),
        iconButton('turn', 'Change the direction', { onclick: toggleDirection }))),
    update(next) {
      route = next;
      refresh();
      decorate();
    },
  };
}
