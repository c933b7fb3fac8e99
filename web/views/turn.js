// The side panel for one turn of the log.

/** @import {LiveRun} from '../lib/live-run.js' */
/** @import {Turn} from '../lib/api-types.js' */
/** @import {View} from '../lib/types.js' */
import { get } from '../lib/api.js';
import { h, patch } from '../lib/dom.js';
import { asText, clock, cost, hasUsage, number, sentence, stepQualifier, tokens } from '../lib/format.js';
import { icon } from '../lib/icons.js';
import { reloadOnChange } from '../lib/pace.js';
import { navigate, panelHref } from '../lib/route.js';
import { agentTurnOf, turnMessages } from './agent-turn.js';
import { changes } from './changes.js';
import { fork } from './controls.js';
import { errorSlot, facts, iconButton, panelHead, section, textBlock } from './parts.js';

/** @param {LiveRun} live @param {Turn} turn */
function describe(live, turn) {
  const agent = agentTurnOf(turn);
  const step = live.steps.get(turn.step ?? -1);
  const usage = agent && hasUsage(agent.token_usage) && agent.token_usage;
  return [
    h('div', 'inset stack roomy',
      facts([
        step ? ['Step', h('a', { href: panelHref({ step: step.id }) }, [step.node, stepQualifier(step)].filter(Boolean).join(', '))] : null,
        agent ? ['Agent turn', agent.turn_number] : ['Type', sentence(turn.type)],
        agent ? ['Model', agent.model] : null,
        ['At', clock(turn.time)],
        usage ? ['Tokens', tokens(usage)] : null,
        usage ? ['Cost', cost(usage)] : null,
      ]),
      agent ? turnMessages(agent, { isWhole: true }) : h('p', 'wrap', turn.text)),
    section('Record', { isOpen: !agent, hint: 'As JSON' }, textBlock(asText(turn), 'code')),
  ];
}

/** @param {LiveRun} live @param {AbortSignal} signal @param {number} at @returns {View} */
export function turnPanel(live, signal, at) {
  const [head, body, foot] = [h('div', 'sticky'), h('div'), h('div')];
  const problem = errorSlot();
  const load = reloadOnChange(async () => {
    /** @type {Turn} */
    const turn = await get(`${live.path}/turns/${at}`);
    patch(body, describe(live, turn));
    if (turn.type !== 'agent_turn' || !live.run.workspace) return;
    const files = changes(live, signal, { turn });
    foot.replaceChildren(files.element);
    files.update('');
  }, problem.report, signal);

  return {
    element: h('div', {}, head, problem.element, body, foot),
    update() {
      load(at);
      const onclick = () => fork(live, { at, title: `Fork after turn ${at} of the log` });
      patch(head, panelHead(`Log turn ${number(at)}`, null, [
        iconButton('left', 'Previous turn', { disabled: at <= 1, onclick: () => navigate(panelHref({ turn: at - 1 })) }),
        iconButton('right', 'Next turn', { disabled: at >= live.latest.turn, onclick: () => navigate(panelHref({ turn: at + 1 })) }),
        h('button', { class: 'button quiet', type: 'button', 'aria-label': 'Fork from this turn', onclick }, icon('fork'), 'Fork'),
      ]));
    },
  };
}
