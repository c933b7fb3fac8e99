// The steps as bars in time, nested by parallel branch, item and child pipeline.

/** @import {LiveRun} from '../lib/live-run.js' */
/** @import {Scope, Step} from '../lib/api-types.js' */
/** @import {View} from '../lib/types.js' */
import { h, patch } from '../lib/dom.js';
import { clock, cost, duration, hasUsage, stepQualifier } from '../lib/format.js';
import { icon } from '../lib/icons.js';
import { panelHref } from '../lib/route.js';
import { mark, scopeStatus, stepStatus } from '../lib/status.js';
import { timeScale } from '../lib/time-scale.js';
import { virtualList } from '../lib/virtual-list.js';

/** @typedef {{depth: number, start: number, end: number, step?: Step, scope?: Scope}} Row */

// Steps of these types only wait, for a person or for other steps.
const IDLE_TYPES = ['human', 'parallel', 'child', 'items'];

/** @param {LiveRun} live @param {Set<number>} folded @returns {Row[]} */
function rowsOf(live, folded) {
  /** @type {Map<number, {turn: number, step?: Step, scope?: Scope}[]>} */
  const members = new Map([0, ...live.scopes.keys()].map((id) => [id, []]));
  for (const step of live.steps.values()) members.get(step.scope)?.push({ turn: step.id, step });
  for (const scope of live.scopes.values()) if (scope.id !== 0) members.get(scope.parent)?.push({ turn: scope.turn, scope });

  /** @param {number} id @param {number} depth @returns {Row[]} */
  const rowsOfScope = (id, depth) => (members.get(id) ?? []).sort((a, b) => a.turn - b.turn).flatMap(({ step, scope }) => {
    if (step) {
      const start = Date.parse(step.started);
      return [{ depth, step, start, end: live.endOf(step) ?? start + (step.elapsed_ms ?? 0) }];
    }
    const inside = scope ? rowsOfScope(scope.id, depth + 1) : [];
    const row = { depth, scope, ...spanOf(inside) };
    return scope && folded.has(scope.id) ? [row] : [row, ...inside];
  });
  return rowsOfScope(0, 0);
}

/** @param {Row[]} rows */
const spanOf = (rows) => ({
  start: rows.reduce((least, row) => Math.min(least, row.start), Infinity),
  end: rows.reduce((most, row) => Math.max(most, row.end), -Infinity),
});

/** @param {LiveRun} live @param {AbortSignal} signal @returns {View} */
export function timelineView(live, signal) {
  /** @type {Set<number>} */
  const folded = new Set();
  /** @type {Row[]} */
  let rows = [];
  let scale = timeScale([], 0, 1);
  let chosen = NaN;
  let version = '';
  const axis = h('span', 'axis');

  /** @param {Row} row @param {string} style */
  const bar = ({ start, end }, style) => h('span', 'track', start <= end &&
    h('span', { class: `span ${style}`, style: `left: ${scale.percent(start)}%; width: ${scale.percent(end) - scale.percent(start)}%` }));

  /** @param {Row} row @param {Step} step */
  function stepRow(row, step) {
    const [status, elapsed] = [stepStatus(step), live.elapsedOf(step)];
    return h('a', { class: 'lane', href: panelHref({ step: step.id }), title: step.reason },
      h('span', { class: 'lane-name', style: `--depth: ${row.depth}` }, mark(status),
        h('span', 'clip', step.node, ' ', h('span', 'muted', stepQualifier(step)))),
      bar(row, `tone-${status.tone} ${IDLE_TYPES.includes(step.type) ? 'idle' : ''}`),
      h('span', 'figure', elapsed !== null && duration(elapsed)),
      h('span', 'figure lane-cost', hasUsage(step.usage) && cost(step.usage)));
  }

  /** @param {Row} row @param {Scope} scope */
  function scopeRow(row, scope) {
    const status = scopeStatus(scope, live.run);
    const onclick = () => {
      if (!folded.delete(scope.id)) folded.add(scope.id);
      version = '';
      draw();
    };
    const label = `${scope.name} of ${scope.node}, ${status.label}, ${folded.has(scope.id) ? 'folded' : 'unfolded'}`;
    return h('a', { class: `lane scope ${folded.has(scope.id) ? '' : 'unfolded'}`, 'aria-label': label, onclick },
      h('span', { class: 'lane-name', style: `--depth: ${row.depth}` }, icon('right'),
        h('span', 'clip', scope.name, ' ', h('span', 'muted', scope.name !== scope.node && `in ${scope.node}`))),
      bar(row, `tone-${status.tone} thin`),
      h('span', 'figure', row.start <= row.end && duration(row.end - row.start)),
      h('span', 'figure lane-cost'));
  }

  const list = virtualList('Steps', signal, (index) => {
    const row = rows[index];
    return row.step ? stepRow(row, row.step) : scopeRow(row, /** @type {Scope} */ (row.scope));
  });

  function layOut() {
    rows = rowsOf(live, folded);
    if (live.steps.size === 0) return;
    const { start, end } = spanOf(rows);
    const working = [...live.steps.values()].filter((step) => !IDLE_TYPES.includes(step.type) && step.state !== 'waiting');
    scale = timeScale(working.map((step) => [Date.parse(step.started), live.endOf(step) ?? Date.parse(step.started)]), start, end);
    patch(axis,
      h('span', {}, clock(new Date(start).toISOString())),
      scale.isShortened && h('span', 'axis-note', 'Long waits are shortened'),
      h('span', {}, `+${duration(end - start)}`));
  }

  function draw() {
    // Open steps grow with the clock.
    if (version !== live.version || live.isRunning || live.run.waiting > 0) layOut();
    version = live.version;
    list.update(rows.length, rows.findIndex((row) => row.step?.id === chosen), live.isRunning);
  }

  return {
    element: h('div', 'table-view',
      h('div', { class: 'lane heading', 'aria-hidden': 'true' }, h('span', {}, 'Step'), axis, h('span', 'figure', 'Time'), h('span', 'figure lane-cost', 'Cost')),
      list.element),
    update(route) {
      chosen = Number(route.step);
      draw();
    },
  };
}
