// Every turn of the run, fetched as it comes into sight.

/** @import {LiveRun} from '../lib/live-run.js' */
/** @import {Turn, View} from '../lib/types.js' */
import { get } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { clock, oneLine } from '../lib/format.js';
import { paced } from '../lib/pace.js';
import { go, showing } from '../lib/route.js';
import { virtualList } from '../lib/virtual-list.js';
import { problemPlace } from './parts.js';

const MINOR_TYPES = ['routed', 'snapshot', 'step_started', 'spent', 'checked'];

/** @param {LiveRun} live @param {AbortSignal} signal @returns {View} */
export function logView(live, signal) {
  /** @type {Map<number, Turn>} */
  const turns = new Map();
  /** Of the rows last drawn, the first that was blank. @type {number | null} */
  let missing = null;
  let isCollecting = false;
  const problem = problemPlace();

  const load = paced(async () => {
    if (missing === null || turns.has(missing)) return;
    // Someone who scrolls up will want the turns before it too.
    const after = turns.has(missing - 1) ? missing - 1 : Math.max(0, missing - 60);
    try {
      /** @type {Turn[]} */
      const found = await get(`${live.path}/turns`, { after, limit: 200, brief: true });
      const known = turns.size;
      for (const turn of found) turns.set(turn.turn, turn);
      problem.report(null);
      if (turns.size > known) list.draw();
    } catch (error) {
      problem.report(error);
    }
  }, 30, signal);

  /** @param {number} number */
  function want(number) {
    if (isCollecting) return;
    [missing, isCollecting] = [number, true];
    queueMicrotask(() => {
      isCollecting = false;
      load();
    });
  }

  const list = virtualList('Turns', signal, (index) => {
    const number = index + 1;
    const turn = turns.get(number);
    if (!turn) want(number);
    return h('a', { class: `entry ${!turn || MINOR_TYPES.includes(turn.type) ? 'minor' : ''}`, href: showing({ turn: number }) },
      h('span', 'figure', number),
      h('span', 'entry-time muted', turn && clock(turn.time)),
      h('span', 'entry-type', turn && h('span', `tag type-${turn.type}`, turn.type.replaceAll('_', ' '))),
      h('span', 'clip', turn ? oneLine(turn.text) : '…'));
  });

  const jump = h('input', { type: 'number', min: 1, required: true, placeholder: 'Go to turn', 'aria-label': 'Go to turn' });
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    go(showing({ turn: jump.valueAsNumber }));
  };
  return {
    element: h('div', 'table-view',
      h('div', 'entry heading', h('span', 'figure', 'Turn'), h('span', 'entry-time', 'Time'), h('span', 'entry-type', 'Type'),
        h('form', { class: 'jump', onsubmit }, h('span', {}, 'What happened'), jump)),
      problem.element, list.element),
    update(route) {
      jump.max = String(live.latest.turn);
      list.update(live.latest.turn, Number(route.turn ?? 0) - 1, live.isGoing);
    },
  };
}
