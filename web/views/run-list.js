// The list of runs.

/** @import {Summary} from '../lib/api-types.js' */
/** @import {Route, View} from '../lib/types.js' */
import { get, isTransient } from '../lib/api.js';
import { h, patch } from '../lib/dom.js';
import { baseName, cost, count, duration, hasUsage, sentence, tokens } from '../lib/format.js';
import { icon } from '../lib/icons.js';
import { every, throttled } from '../lib/pace.js';
import { href, redirect } from '../lib/route.js';
import { badge, runStatus } from '../lib/status.js';
import { empty, errorSlot, when } from './parts.js';

const RUNS_PER_PAGE = 50;
const STATUSES = ['running', 'paused', 'succeeded', 'failed', 'interrupted', 'cancelled'];

/** @param {Summary} run */
function remark(run) {
  if (run.waiting > 0) return count(run.waiting, 'open question');
  if (run.failure) return `${run.failure.node}: ${run.failure.reason}`;
  return run.pause?.message ?? (run.forked_from && `Fork of ${run.forked_from.run}`);
}

/** @param {Summary} run */
function row(run) {
  const since = run.status === 'running' && !run.queued && run.updated ? Date.now() - Date.parse(run.updated) : 0;
  const note = remark(run);
  return h('li', { 'data-key': run.run }, h('a', { class: 'run-row', href: href({ run: run.run }) },
    h('span', 'run-name',
      h('span', 'clip', h('strong', {}, run.pipeline), ' ', h('span', 'id', run.run)),
      h('span', 'clip muted', h('span', { title: run.project }, baseName(run.project)), note && ` · ${note}`)),
    h('span', 'run-status', badge(runStatus(run))),
    h('span', 'figure run-started', when(run.started)),
    h('span', 'figure', duration(run.elapsed_ms + Math.max(0, since))),
    h('span', 'figure run-tokens', hasUsage(run.usage) ? tokens(run.usage) : '–'),
    h('span', 'figure run-cost', hasUsage(run.usage) ? cost(run.usage) : '–')));
}

/** @param {string} title @param {string} kind @param {Summary[]} runs */
function group(title, kind, runs) {
  const columns = [['Status', ''], ['Started', 'figure'], ['Time', 'figure'], ['Tokens', 'figure run-tokens'], ['Cost', 'figure']];
  return runs.length > 0 && h('section', { class: `card runs ${kind}`, 'data-key': kind, 'aria-label': title },
    h('div', 'run-row heading', h('h2', {}, title), columns.map(([name, style]) => h('span', { class: style, 'aria-hidden': 'true' }, name))),
    h('ul', {}, runs.map(row)));
}

/** @param {AbortSignal} signal @returns {View} */
export function runList(signal) {
  document.title = 'Runs · Orchestra';
  let limit = RUNS_PER_PAGE;
  /** @returns {void} */
  const filter = () => redirect(href({ search: search.value, status: status.value }));
  const search = h('input', { type: 'search', placeholder: 'Search by pipeline, project or id', 'aria-label': 'Search runs', oninput: filter });
  const status = h('select', { 'aria-label': 'Status', onchange: filter },
    h('option', { value: '' }, 'Any status'), STATUSES.map((value) => h('option', { value }, sentence(value))));
  const problem = errorSlot();
  const results = h('div', 'stack roomy', h('p', 'loading', 'Loading…'));

  /** @param {Summary[]} found Holds one run more than the limit if there are more to show. */
  function draw(found) {
    const runs = found.slice(0, limit);
    const waiting = runs.filter((run) => run.waiting > 0);
    const more = () => {
      limit += 2 * RUNS_PER_PAGE;
      refresh();
    };
    document.title = `${waiting.length > 0 ? `(${waiting.length}) ` : ''}Runs · Orchestra`;
    patch(results,
      group('Waiting for an answer', 'asking', waiting),
      group(waiting.length > 0 ? 'Other runs' : 'Latest runs', 'rest', runs.filter((run) => run.waiting === 0)),
      found.length > limit && h('button', { class: 'button more', type: 'button', 'data-key': 'more', onclick: more }, 'Show more runs'),
      runs.length === 0 && h('div', 'card', search.value || status.value
        ? empty('No run matches', h('p', {}, h('a', { href: href({}) }, 'Clear the filters')))
        : empty('No runs yet', h('p', {}, 'Start one in a terminal, and it appears here. This one needs no key:'),
          h('pre', 'text code', 'orchestra run hello --script hello.script.yaml'))));
  }

  const refresh = throttled(async () => {
    try {
      const found = await get('pipelines', { limit: limit + 1, search: search.value.trim(), status: status.value });
      if (!signal.aborted) draw(found);
      problem.report(null);
    } catch (error) {
      if (!isTransient(error)) problem.report(error);
    }
  }, 150, signal);
  every(2000, refresh, signal);

  return {
    element: h('div', 'list-page stack roomy',
      h('div', 'list-head', h('h1', {}, 'Runs'), h('div', { class: 'filters', role: 'search' }, h('span', 'search', icon('search'), search), status)),
      problem.element, results),
    /** @param {Route} route */
    update(route) {
      if (search.value !== (route.search ?? '')) search.value = route.search ?? '';
      status.value = STATUSES.find((it) => it === route.status) ?? '';
      limit = RUNS_PER_PAGE;
      refresh();
    },
  };
}
