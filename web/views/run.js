// A run's page: its header, its questions, one of its views, and the panel beside that.

/** @import {View} from '../lib/types.js' */
import { get, isTransient } from '../lib/api.js';
import { byId, h, patch } from '../lib/dom.js';
import { number } from '../lib/format.js';
import { LiveRun } from '../lib/live-run.js';
import { every } from '../lib/pace.js';
import { currentRoute, href, redirect } from '../lib/route.js';
import { runStatus } from '../lib/status.js';
import { changesView } from './changes.js';
import { costsView } from './costs.js';
import { graphView } from './graph.js';
import { runHeader } from './header.js';
import { logView } from './log.js';
import { sidePanel } from './panel.js';
import { empty, errorSlot, problem } from './parts.js';
import { questionsView } from './questions.js';
import { timelineView } from './timeline.js';

const TABS = [
  { name: 'graph', title: 'Graph', make: graphView },
  { name: 'timeline', title: 'Timeline', make: timelineView },
  { name: 'log', title: 'Log', make: logView },
  { name: 'changes', title: 'Changes', make: changesView },
  { name: 'costs', title: 'Costs', make: costsView },
];

/** @param {LiveRun} live @param {HTMLElement} errorElement @returns {View} */
function layout(live, errorElement) {
  const [header, questions, panel] = [runHeader(live), questionsView(live), sidePanel(live)];
  const tabs = h('nav', { class: 'tabs', 'aria-label': 'Views of the run' });
  const stage = h('div', 'stage');
  /** @type {{name: string, view: View, lifetime: AbortController} | undefined} */
  let shown;
  live.signal.addEventListener('abort', () => shown?.lifetime.abort());

  return {
    element: h('div', 'run-page',
      h('div', 'run-top stack', header.element, errorElement, questions.element), tabs, h('div', 'split', stage, panel.element)),
    update(route) {
      const tab = TABS.find(({ name }) => name === route.view) ?? TABS[0];
      const counts = new Map([['timeline', live.steps.size], ['log', live.latest.turn]]);
      document.title = `${live.run.pipeline} · ${runStatus(live.run).label} · Orchestra`;
      patch(byId('crumbs'), h('a', { href: href({}) }, 'Runs'), h('span', 'id clip', live.id));
      patch(tabs, TABS.map(({ name, title }) =>
        h('a', { href: href({ run: live.id, view: name }), 'aria-current': name === tab.name && 'page' },
          title, counts.has(name) && h('span', 'count', number(counts.get(name) ?? 0)))));
      if (shown?.name !== tab.name) {
        shown?.lifetime.abort();
        const lifetime = new AbortController();
        shown = { name: tab.name, view: tab.make(live, lifetime.signal), lifetime };
        stage.replaceChildren(shown.view.element);
      }
      // Update the view last, because the other parts determine how much room it has.
      for (const part of [header, questions, panel, shown.view]) part.update(route);
    },
  };
}

/** @param {string} id A run's id, a prefix of one, or `last`. @param {AbortSignal} signal @returns {View} */
export function runPage(id, signal) {
  const element = h('div', 'fill', h('p', 'loading', 'Loading…'));
  const errors = errorSlot();
  /** @type {View | undefined} */
  let view;
  const update = () => {
    const route = currentRoute();
    // The URL changes just before this page is aborted.
    if (route.run === id) view?.update(route);
  };

  async function open() {
    let timeline;
    try {
      timeline = await get(`pipelines/${id}/timeline`);
    } catch (error) {
      patch(element, empty('This run cannot be shown', problem(error), h('p', {}, h('a', { href: href({}) }, 'See all runs'))));
      if (isTransient(error)) setTimeout(() => signal.aborted || open(), 2000);
      return;
    }
    if (signal.aborted) return;
    if (timeline.run.run !== id) return redirect(href({ ...currentRoute(), run: timeline.run.run }));
    const live = new LiveRun(timeline, signal, (error) => {
      errors.report(error);
      update();
    });
    view = layout(live, errors.element);
    element.replaceChildren(view.element);
    every(1000, () => live.isRunning && update(), signal);
    update();
  }

  open();
  return { element, update };
}
