// The side panel for one step: its prompt, its work and its result.

/** @import {LiveRun} from '../lib/live-run.js' */
/** @import {Step, StepDetail} from '../lib/api-types.js' */
/** @import {View} from '../lib/types.js' */
import { get } from '../lib/api.js';
import { h, patch } from '../lib/dom.js';
import { asText, clock, cost, duration, hasUsage, number, sentence, stepQualifier, tokens } from '../lib/format.js';
import { icon } from '../lib/icons.js';
import { reloadOnChange } from '../lib/pace.js';
import { href, navigate, panelHref } from '../lib/route.js';
import { badge, stepStatus } from '../lib/status.js';
import { changes } from './changes.js';
import { fork } from './controls.js';
import { errorSlot, facts, iconButton, notice, panelHead, section, textBlock, withCode } from './parts.js';
import { stepTurns } from './step-turns.js';

const MAX_NEARBY_STEPS = 50;
const TYPE_NAMES = new Map([['codergen', 'Model'], ['tool', 'Command'], ['human', 'Gate'], ['parallel', 'Fan-out'], ['fan_in', 'Join']]);

/** A control that switches among the visits, attempts and items of the step's node. @param {LiveRun} live @param {Step} step */
function switcher(live, step) {
  const steps = live.stepsOf(step.node);
  const at = steps.findIndex((it) => it.id === step.id);
  if (steps.length < 2) return null;
  const offered = steps.filter((_, index) => Math.abs(index - at) <= MAX_NEARBY_STEPS || index === 0 || index === steps.length - 1);
  /** @param {'left' | 'right'} side @param {string} label @param {Step | undefined} to */
  const arrow = (side, label, to) => iconButton(side, label, { disabled: !to, onclick: () => to && navigate(panelHref({ step: to.id })) });
  return h('div', { class: 'switcher', 'data-key': 'switcher' },
    h('select', { 'aria-label': `Steps of ${step.node}`, onchange: (event) => navigate(panelHref({ step: Number(event.target.value) })) },
      offered.map((it) => h('option', { value: it.id, 'data-key': it.id, selected: it.id === step.id },
        `${sentence(stepQualifier(it) || 'visit 1')} · ${stepStatus(it).label}`))),
    h('span', 'figure', `${number(at + 1)} of ${number(steps.length)}`),
    arrow('left', 'Earlier step of this node', steps[at - 1]),
    arrow('right', 'Later step of this node', steps[at + 1]));
}

/** @param {LiveRun} live @param {Step} step */
function summary(live, step) {
  const elapsed = live.elapsedOf(step);
  return [
    switcher(live, step),
    facts([
      step.model ? ['Model', step.model] : ['Type', TYPE_NAMES.get(step.type) ?? sentence(step.type)],
      ['Started', clock(step.started)],
      elapsed !== null && ['Time', duration(elapsed)],
      hasUsage(step.usage) && ['Tokens', tokens(step.usage)],
      hasUsage(step.usage) && ['Cost', cost(step.usage)],
    ]),
    step.reason && notice('failed', h('p', {}, withCode(step.reason))),
    step.type === 'child' && h('p', {}, h('a', { href: href({ run: live.id, child: step.node }) }, 'See its pipeline')),
  ];
}

/** @param {StepDetail} step */
function sections(step) {
  const { system_prompt: system, prompt, output, command, question, shown, answers, notes, data, context_updates: updates = {} } = step;
  return [
    step.warnings.length > 0 && h('div', 'inset', notice('partial', step.warnings.map((it) => h('p', {}, withCode(it))))),
    system && section('System prompt', { isOpen: false, hint: system }, textBlock(system)),
    prompt && section('Prompt', { isOpen: false, hint: prompt }, textBlock(prompt)),
    question && step.type === 'human' && section('Question', {}, h('p', 'wrap', question), shown && textBlock(shown)),
    answers.length > 0 && section('Answers', {}, answers.map((it) =>
      h('p', 'answer-text', it ? [it.choice, it.text].filter(Boolean).join(': ') : 'Nobody answered in time.'))),
    command && section('Command', {}, textBlock(command.command, 'code'),
      typeof command.exit_code === 'number' && h('p', 'muted', `Exit code ${command.exit_code}`)),
    output && section(step.type === 'codergen' ? 'Reply' : 'Output', { hint: output }, textBlock(output, command ? 'code' : 'prose')),
    command?.stderr && section('Standard error', { hint: command.stderr }, textBlock(command.stderr, 'code')),
    notes && section('Notes', { hint: notes }, textBlock(notes)),
    data !== undefined && data !== null && section('Data', {}, textBlock(asText(data), 'code')),
    Object.keys(updates ?? {}).length > 0 &&
      section('Context', { isOpen: false, hint: Object.keys(updates).join(', ') }, textBlock(asText(updates), 'code')),
  ];
}

/** @param {LiveRun} live @param {AbortSignal} signal @param {number} id @returns {View} */
export function stepPanel(live, signal, id) {
  const [head, top, body] = [h('div', 'sticky'), h('div', 'inset stack'), h('div')];
  const problem = errorSlot();
  const turns = stepTurns(live, signal, id);
  const files = changes(live, signal, { step: id });
  const load = reloadOnChange(async () => {
    /** @type {StepDetail} */
    const step = await get(`${live.path}/steps/${id}`);
    patch(body, sections(step));
    turns.update(step);
  }, problem.report, signal);

  return {
    element: h('div', {}, head, top, problem.element, body, files.element, turns.element),
    update() {
      const step = live.steps.get(id);
      load(`${step?.last_turn} ${step?.state}`);
      if (!step) return patch(head, panelHead(`Step ${id}`));
      // Fork at the step's own first turn: the turn before may belong to another parallel branch, which would get
      // the message. A wait forks one turn earlier, because its time counts from its start.
      const at = step.type === 'wait' ? id - 1 : id;
      const onclick = () => fork(live, { at, title: `Fork, and run ${step.node} again` });
      patch(head, panelHead(step.node, badge(stepStatus(step)),
        h('button', { class: 'button quiet', type: 'button', 'aria-label': 'Fork from this step', onclick }, icon('fork'), 'Fork')));
      patch(top, summary(live, step));
      if (step.has_diff || step.agent_turns > 0) files.update(`${step.last_turn}`);
    },
  };
}
