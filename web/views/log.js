// The run's log. Turns are fetched as they scroll into view.

/** @import {LiveRun} from '../lib/live-run.js' */
/** @import {Turn} from '../lib/api-types.js' */
/** @import {View} from '../lib/types.js' */
import { get } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { clock, oneLine } from '../lib/format.js';
import { throttled } from '../lib/pace.js';
import { navigate, panelHref } from '../lib/route.js';
import { virtualList } from '../lib/virtual-list.js';
import { errorSlot } from './parts.js';

const MINOR_TYPES = ['routed', 'snapshot', 'step_started', 'spent', 'checked', 'watched'];

/** @param {LiveRun} live @param {AbortSignal} signal @returns {View} */
export function logView(live, signal) {
  /** @type {Map<number, Turn>} */
  const turns = new Map();
  /** The first turn that was drawn but is not loaded yet. @type {number | null} */
  let missing = null;
  let isCollecting = false;
  const problem = errorSlot();

  const load = throttled(async () => {
    if (missing === null || turns.has(missing)) return;
    // Load some earlier turns too, in case the user is scrolling up.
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
    return h('a', { class: `entry ${!turn || MINOR_TYPES.includes(turn.type) ? 'minor' : ''}`, href: panelHref({ turn: number }) },
      h('span', 'figure', number),
      h('span', 'entry-time muted', turn && clock(turn.time)),
      h('span', 'entry-type', turn && h('span', `tag type-${turn.type}`, turn.type.replaceAll('_', ' '))),
      h('span', 'clip', turn ? oneLine(turn.text) : '…'));
  });

  const jump = h('input', { type: 'number', min: 1, required: true, placeholder: 'Go to turn', 'aria-label': 'Go to turn' });
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    navigate(panelHref({ turn: jump.valueAsNumber }));
  };
  return {
    element: h('div', 'table-view',
      h('div', 'entry heading', h('span', 'figure', 'Turn'), h('span', 'entry-time', 'Time'), h('span', 'entry-type', 'Type'),
        h('form', { class: 'jump', onsubmit }, h('span', {}, 'What happened'), jump)),
      problem.element, list.element),
    update(route) {
      jump.max = String(live.latest.turn);
      list.update(live.latest.turn, Number(route.turn ?? 0) - 1, live.isRunning);
    },
  };
}
