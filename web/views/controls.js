// Steering, cancelling, resuming and forking.

/** @import {LiveRun} from '../lib/live-run.js' */
/** @import {Run, Summary} from '../lib/api-types.js' */
import { post } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { cost, duration, number } from '../lib/format.js';
import { href, navigate } from '../lib/route.js';
import { field, openDialog } from './dialog.js';
import { toast } from './parts.js';

/** Warnings by run id. The server sends them only once, in the response to a resume or fork. @type {Map<string, string[]>} */
export const warningsByRun = new Map();

/** @param {LiveRun} live */
export function steer(live) {
  openDialog({
    title: 'Steer the agent',
    about: 'The agent reads this before its next turn. If none is at work, the message waits for the next one.',
    fields: field('Message', { name: 'text', rows: 4, required: true }),
    action: 'Send',
    signal: live.signal,
    async send({ text = '' }) {
      await post(`${live.path}/steer`, { text });
      toast('Message sent.');
      live.refresh();
    },
  });
}

/** @param {LiveRun} live */
export function cancel(live) {
  openDialog({
    title: 'Cancel this run?',
    about: 'The steps that are under way are stopped. Finished work is kept, and you can resume the run later.',
    action: 'Cancel run',
    closeLabel: 'Keep it',
    isDestructive: true,
    signal: live.signal,
    async send() {
      await post(`${live.path}/cancel`);
      live.refresh();
    },
  });
}

/** A field for raising the limit that stopped the run, if a limit did. @param {Summary} run */
function limitField({ pause, failure, usage, elapsed_ms: elapsed }) {
  const hitLoopLimit = failure?.kind === 'loop_limit' || failure?.permanent_cause === 'loop_limit';
  const whole = { type: 'number', min: 1 };
  switch (pause?.kind) {
    case 'cost':
      return field('New cost limit, in dollars', { name: 'max_cost', type: 'number', min: 0, step: 'any' }, `For the whole run. Its cost so far is ${cost(usage)}.`);
    case 'tokens':
      return field('New token limit', { name: 'max_tokens', ...whole }, `For the whole run. It has used ${number(usage.input_tokens + usage.output_tokens)}.`);
    case 'time':
      return field('New time limit', { name: 'max_time', placeholder: '2h' }, `For the whole run. It has taken ${duration(elapsed)}.`);
    default:
      return hitLoopLimit && field('New limit on visits', { name: 'max_visits', ...whole });
  }
}

/** @param {Record<string, string>} values @returns {Record<string, string | number>} */
const withNumbers = (values) => Object.fromEntries(Object.entries(values).map(([name, value]) =>
  [name, ['max_cost', 'max_tokens', 'max_visits'].includes(name) || (name === 'at' && /^\d+$/.test(value)) ? Number(value) : value]));

/** @param {LiveRun} live @param {boolean} isTopOnly */
function visitedNodes(live, isTopOnly) {
  const names = new Set([...live.steps.values()].filter((step) => !isTopOnly || step.scope === 0).map((step) => step.node));
  return h('datalist', { id: 'nodes' }, [...names].map((value) => h('option', { value })));
}

/** @param {LiveRun} live */
export function resume(live) {
  openDialog({
    title: 'Resume this run',
    about: 'It continues from where it stopped. No finished step or agent turn is paid for again.',
    fields: [
      limitField(live.run),
      field('From node (optional)', { name: 'from', list: 'nodes' }, 'Makes a new visit to that node instead, with the context as it stands.'),
      visitedNodes(live, true),
    ],
    action: 'Resume',
    signal: live.signal,
    async send(values) {
      /** @type {Run} */
      const run = await post(`${live.path}/resume`, withNumbers(values));
      warningsByRun.set(live.id, run.warnings ?? []);
      live.refresh();
    },
  });
}

/** @param {LiveRun} live @param {{at: number, title: string}} [point] Where to fork. If absent, the dialog asks. */
export function fork(live, point) {
  const last = [...live.steps.values()].findLast((step) => step.type !== 'exit');
  openDialog({
    title: point?.title ?? 'Fork this run',
    about: `A new run starts with that moment’s context${live.run.workspace ? ', conversation and files' : ' and conversation'}. This run is not changed.`,
    fields: [
      !point && field('Start at', { name: 'at', list: 'nodes', required: true, value: last?.node },
        'A node, to make its latest visit again; `node:3`, after its agent’s third turn; or a turn’s number in the log.'),
      field('Message to the agent (optional)', { name: 'message', rows: 3 }),
      field('Model (optional)', { name: 'model', placeholder: 'As before' }),
      limitField(live.run),
      visitedNodes(live, false),
    ],
    action: 'Fork',
    signal: live.signal,
    async send(values) {
      /** @type {Run} */
      const run = await post(`${live.path}/fork`, { at: point?.at, ...withNumbers(values) });
      warningsByRun.set(run.run, run.warnings ?? []);
      navigate(href({ run: run.run }));
    },
  });
}
