// Routing by the URL's hash: `#/?search=…` is the list of runs, and `#/runs/ID/VIEW?step=…` is one run.

/** @import {Route} from './types.js' */

/** @returns {Route} */
export function currentRoute() {
  const [path, ...query] = location.hash.slice(1).split('?');
  const [, run, view] = /^\/runs\/([\w-]+)(?:\/(\w+))?/.exec(path) ?? [];
  const params = Object.fromEntries(new URLSearchParams(query.join('?')));
  for (const name of ['step', 'turn']) if (!/^\d+$/.test(params[name])) delete params[name];
  return { ...params, run, view };
}

/** @param {Route} route */
export function href({ run, view, ...params }) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(params)) if (value) query.set(name, value);
  const path = run ? `/runs/${run}${view && view !== 'graph' ? `/${view}` : ''}` : '/';
  return `#${path}${query.size > 0 ? `?${query}` : ''}`;
}

/**
 * A link to the current view with this node, step or turn in the side panel. An empty subject closes the panel.
 * @param {{node?: string, step?: number, turn?: number}} subject
 */
export function panelHref({ node, step, turn }) {
  const { run, view, child } = currentRoute();
  return href({ run, view, child, node, step: step?.toString(), turn: turn?.toString() });
}

/** @param {string} hash */
export function navigate(hash) {
  location.hash = hash;
}

/** Navigates without adding a history entry. @param {string} hash */
export function redirect(hash) {
  history.replaceState(null, '', hash);
  dispatchEvent(new HashChangeEvent('hashchange'));
}
