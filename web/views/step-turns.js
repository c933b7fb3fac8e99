// A step's agent turns, a page at a time.

/** @import {LiveRun} from '../lib/live-run.js' */
/** @import {StepDetail, Turn} from '../lib/api-types.js' */
import { get } from '../lib/api.js';
import { h, patch } from '../lib/dom.js';
import { cost, hasUsage, number, tokens } from '../lib/format.js';
import { icon } from '../lib/icons.js';
import { reloadOnChange } from '../lib/pace.js';
import { panelHref } from '../lib/route.js';
import { agentTurnOf, turnMessages } from './agent-turn.js';
import { fork } from './controls.js';
import { errorSlot, iconButton } from './parts.js';

const TURNS_PER_PAGE = 25;

/** @param {LiveRun} live @param {Turn} turn @param {string | null} reply The step's reply, which is already shown above. */
function card(live, turn, reply) {
  const agent = agentTurnOf(turn);
  if (!agent) return null;
  const isOpen = Boolean(turn.so_far);
  const title = `Turn ${agent.turn_number}`;
  const onclick = () => fork(live, { at: turn.turn, title: `Fork after turn ${agent.turn_number} of ${turn.node}` });
  return h('li', { class: 'turn', 'data-key': turn.turn },
    h('div', 'turn-head',
      h('a', { href: panelHref({ turn: turn.turn }) }, title),
      h('span', 'muted clip', hasUsage(agent.token_usage) && `${tokens(agent.token_usage)} tokens · ${cost(agent.token_usage)}`),
      isOpen ? h('span', 'tag', 'Under way') : iconButton('fork', `Fork after turn ${agent.turn_number}`, { onclick })),
    turnMessages(agent, { isWhole: false, reply }));
}

/** @param {LiveRun} live @param {AbortSignal} signal @param {number} id The step's id. */
export function stepTurns(live, signal, id) {
  const problem = errorSlot();
  const [head, list] = [h('div', 'turns-head'), h('ol', 'turns')];
  const element = h('div', { class: 'step-turns stack', hidden: true }, head, problem.element, list);
  const path = `${live.path}/turns`;
  /** The log numbers of the step's agent turns, loaded as far as paging has needed. @type {number[]} */
  const numbers = [];
  /** @type {StepDetail} */
  let step;
  let page = 0;
  /** @type {{page: number, turns: Turn[]}} */
  let loaded = { page, turns: [] };
  const lastPage = () => Math.max(0, Math.ceil(step.agent_turns / TURNS_PER_PAGE) - 1);

  /** @param {number} after @param {number} limit @param {boolean} [brief] @returns {Promise<Turn[]>} */
  const fetchTurns = (after, limit, brief) => get(path, { step: id, type: 'agent_turn', after, limit, brief });

  const load = reloadOnChange(async () => {
    const [wanted, first] = [page, page * TURNS_PER_PAGE];
    while (numbers.length < first && !signal.aborted) {
      const found = await fetchTurns(numbers.at(-1) ?? 0, Math.min(1000, first - numbers.length), true);
      if (found.length === 0) break;
      numbers.push(...found.map((it) => it.turn));
    }
    if (loaded.page !== wanted) loaded = { page: wanted, turns: [] };
    const { turns } = loaded;
    while (turns.length < Math.min(TURNS_PER_PAGE, step.agent_turns - first)) {
      const found = await fetchTurns(turns.at(-1)?.turn ?? numbers[first - 1] ?? 0, TURNS_PER_PAGE - turns.length);
      if (found.length === 0) break;
      turns.push(...found);
    }
    const open = step.open_turn && wanted === lastPage() ? [await get(`${path}/${step.open_turn}`)] : [];
    patch(list, [...turns, ...open].map((turn) => card(live, turn, step.output)));
  }, problem.report, signal, 100);

  function draw() {
    /** @param {string} label @param {number} to @param {import('../lib/dom.js').Child} content */
    const button = (label, to, content) => h('button', {
      class: 'button quiet', type: 'button', 'aria-label': label, 'aria-disabled': String(to === page),
      onclick() {
        page = to;
        draw();
      },
    }, content);
    element.hidden = step.agent_turns === 0 && !step.open_turn;
    if (element.hidden) return;
    patch(head, h('h3', {}, 'Agent turns'), h('span', 'count', number(step.agent_turns)),
      lastPage() > 0 && h('div', 'actions',
        button('First turns', 0, 'First'),
        button('Earlier turns', Math.max(0, page - 1), icon('left')),
        h('span', 'figure', `${page + 1} / ${lastPage() + 1}`),
        button('Later turns', Math.min(lastPage(), page + 1), icon('right')),
        button('Last turns', lastPage(), 'Last')));
    load(`${page} ${step.agent_turns} ${step.open_turn} ${step.state}`);
  }

  return {
    element,
    /** @param {StepDetail} latest */
    update(latest) {
      step = latest;
      draw();
    },
  };
}
