// The panel beside a view, which shows the step or the turn that the URL names.

/** @import {LiveRun} from '../lib/live-run.js' */
/** @import {Route, View} from '../lib/types.js' */
import { h } from '../lib/dom.js';
import { navigate, panelHref, redirect } from '../lib/route.js';
import { empty, panelHead } from './parts.js';
import { stepPanel } from './step.js';
import { turnPanel } from './turn.js';

/** @param {LiveRun} live @returns {View} */
export function sidePanel(live) {
  const element = h('aside', { class: 'panel', tabindex: -1, hidden: true, 'aria-label': 'Details' });
  let key = '';
  let lifetime = new AbortController();
  /** @type {View | undefined} */
  let view;
  /** @type {Element | null} */
  let opener = null;

  live.signal.addEventListener('abort', () => lifetime.abort());
  document.addEventListener('keydown', (event) => {
    const isElsewhere = event.target instanceof Element && event.target.closest('dialog, input, textarea');
    if (event.key === 'Escape' && view && !isElsewhere) navigate(panelHref({}));
  }, { signal: live.signal });

  /** @param {Route} route @returns {View | undefined} */
  function make({ turn, step, node }) {
    if (turn) return turnPanel(live, lifetime.signal, Number(turn));
    if (step) return stepPanel(live, lifetime.signal, Number(step));
    if (!node) return undefined;
    return { element: h('div', {}, panelHead(node), empty('Not visited', h('p', {}, 'The run has made no step here.'))), update() {} };
  }

  /** @param {Route} route */
  function open(route) {
    const focused = document.activeElement;
    const hadFocus = element.contains(focused);
    if (!hadFocus) opener = focused;
    lifetime.abort();
    lifetime = new AbortController();
    view = make(route);
    element.replaceChildren(view?.element ?? '');
    element.hidden = !view;
    element.scrollTop = 0;
    if (view) {
      // A list keeps the focus, so that the next row is one key away, unless the panel covers it.
      const covers = getComputedStyle(element).position === 'fixed';
      if (hadFocus || covers || focused?.role !== 'listbox') element.focus({ preventScroll: true });
    } else if (hadFocus && (opener instanceof HTMLElement || opener instanceof SVGElement)) {
      opener.focus({ preventScroll: true });
    }
  }

  return {
    element,
    update(route) {
      const steps = route.node ? live.stepsOf(route.node) : [];
      const latest = steps.findLast((step) => step.state === 'waiting') ?? steps.at(-1);
      // Redirect from a node to its latest step, so that a copied link always shows the same step.
      if (latest) return queueMicrotask(() => redirect(panelHref({ step: latest.id })));
      const next = JSON.stringify([route.turn, route.step, route.node]);
      if (next !== key) open(route);
      key = next;
      view?.update(route);
    },
  };
}
