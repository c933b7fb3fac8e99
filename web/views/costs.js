// What the run has used, by node and by model.

/** @import {LiveRun} from '../lib/live-run.js' */
/** @import {Costs, ModelCost, NodeCost, Usage} from '../lib/api-types.js' */
/** @import {View} from '../lib/types.js' */
import { get } from '../lib/api.js';
import { h, patch } from '../lib/dom.js';
import { cost, number } from '../lib/format.js';
import { reloadOnChange } from '../lib/pace.js';
import { panelHref } from '../lib/route.js';
import { empty, errorSlot, facts } from './parts.js';

/** @param {string} subject @param {(NodeCost | ModelCost)[]} entries @param {Usage} total */
function table(subject, entries, total) {
  // If a price is missing, shares of the cost would mislead, so show shares of the tokens.
  const isByCost = Boolean(total.cost_usd);
  /** @param {Usage} usage */
  const weight = (usage) => (isByCost ? (usage.cost_usd ?? 0) : usage.input_tokens + usage.output_tokens);
  const columns = [[subject, ''], [`Share of ${isByCost ? 'cost' : 'tokens'}`, 'share'], ['Calls', 'figure'],
    ['Input', 'figure minor'], ['Cached', 'figure minor'], ['Output', 'figure minor'], ['Cost', 'figure']];
  return h('div', 'card', h('table', { class: 'costs', 'aria-label': `Cost by ${subject.toLowerCase()}` },
    h('thead', {}, h('tr', {}, columns.map(([name, style]) => h('th', { scope: 'col', class: style }, name)))),
    h('tbody', {}, entries.map((entry) => {
      const { calls, usage } = entry;
      const name = 'node' in entry ? entry.node : entry.model;
      const share = (100 * weight(usage)) / (weight(total) || 1);
      return h('tr', { 'data-key': name },
        h('th', { scope: 'row' }, 'node' in entry ? h('a', { href: panelHref({ node: name }) }, name) : name),
        h('td', 'share', h('div', {}, h('span', 'meter', h('span', { style: `width: ${share}%` })), h('span', 'figure', `${Math.round(share)}%`))),
        h('td', 'figure', number(calls)),
        [usage.input_tokens, usage.cache_read_tokens, usage.output_tokens].map((it) => h('td', 'figure minor', number(it))),
        h('td', 'figure total', cost(usage)));
    }))));
}

/** @param {LiveRun} live @param {AbortSignal} signal @returns {View} */
export function costsView(live, signal) {
  const problem = errorSlot();
  const body = h('div', 'stack roomy');
  const load = reloadOnChange(async () => {
    /** @type {Costs} */
    const { total, nodes, models } = await get(`${live.path}/costs`);
    const shared = live.run.forked_from?.usage;
    if (models.length === 0) return patch(body, empty('No model has been called'));
    patch(body,
      h('div', 'totals', facts([
        ['Total cost', cost(total)],
        ['Model calls', number(models.reduce((sum, it) => sum + it.calls, 0))],
        ['Input tokens', number(total.input_tokens)],
        ['Output tokens', number(total.output_tokens)],
      ])),
      total.cost_usd === null && h('p', 'muted', 'A model has no price, so the total is unknown.'),
      total.estimated && h('p', 'muted', 'A provider did not count some tokens, so those are estimates.'),
      shared?.cost_usd !== 0 && shared && h('p', 'muted', `This includes the turns before the fork, whose cost is ${cost(shared)}.`),
      table('Node', nodes, total),
      table('Model', models, total));
  }, problem.report, signal, 1000);
  return { element: h('div', 'sheet', h('div', 'stack', problem.element, body)), update: () => load(live.version) };
}
