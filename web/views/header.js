// A run's name, statistics and controls, and why it stopped.

/** @import {IconName} from '../lib/icons.js' */
/** @import {LiveRun} from '../lib/live-run.js' */
/** @import {View} from '../lib/types.js' */
import { h, patch } from '../lib/dom.js';
import { asText, baseName, cost, duration, hasUsage, tokens } from '../lib/format.js';
import { icon } from '../lib/icons.js';
import { href, panelHref } from '../lib/route.js';
import { badge, runStatus } from '../lib/status.js';
import { cancel, fork, resume, steer, warningsByRun } from './controls.js';
import { copyLink, facts, iconButton, notice, textBlock, when, withCode } from './parts.js';

/** @param {LiveRun} live */
function controls(live) {
  const { status, waiting } = live.run;
  /** @param {IconName} name @param {string} label @param {(live: LiveRun) => unknown} act */
  const button = (name, label, act, style = '') =>
    h('button', { class: `button ${style}`, type: 'button', 'data-key': label, onclick: () => act(live) }, icon(name), label);
  return h('div', 'actions',
    status !== 'running' && status !== 'succeeded' && button('play', 'Resume', resume, waiting > 0 ? '' : 'primary'),
    status !== 'succeeded' && button('steer', 'Steer', steer),
    button('fork', 'Fork', fork),
    (status === 'running' || status === 'paused') && button('stop', 'Cancel', cancel),
    iconButton('link', 'Copy link', { class: 'button square', 'data-key': 'link', onclick: copyLink }));
}

/** @param {LiveRun} live */
function statistics(live) {
  const { usage, started, project, workspace, forked_from: origin } = live.run;
  const { failed_items: items, failed_branches: branches } = live.run;
  return facts([
    ['Started', when(started)],
    ['Time', duration(live.elapsedMs)],
    items > 0 && ['Failed items', String(items)],
    branches > 0 && ['Failed branches', String(branches)],
    hasUsage(usage) && ['Tokens', tokens(usage)],
    hasUsage(usage) && ['Cost', cost(usage)],
    ['Project', h('span', { title: project }, baseName(project))],
    workspace && ['Branch', h('span', 'mono', workspace.branch)],
    origin && ['Forked from', h('a', { href: href({ run: origin.run, view: 'log', turn: String(origin.turn) }) },
      h('span', 'mono', origin.run), ` at turn ${origin.turn}`)],
  ]);
}

/** @param {LiveRun} live */
function outcome(live) {
  const { status, failure, pause, queued } = live.run;
  const result = asText(live.latest.result ?? '').trim();
  if (queued) return notice('paused', h('p', {}, 'Queued. It starts when another run leaves a place.'));
  if (status === 'interrupted') return notice('partial', h('p', {}, 'Its process ended before the run did. Resume it to continue.'));
  if (failure) {
    return notice('failed',
      h('p', {}, h('strong', {}, 'Failed at ', h('a', { href: panelHref({ node: failure.node }) }, failure.node), '. '), withCode(failure.reason)),
      result && textBlock(result, 'bare'));
  }
  if (pause && pause.kind !== 'answer') return notice('paused', h('p', {}, h('strong', {}, 'Paused: '), withCode(pause.message)));
  return result && notice(status === 'failed' ? 'failed' : 'passed', textBlock(result, 'bare result'));
}

/** @param {LiveRun} live @returns {View} */
export function runHeader(live) {
  const element = h('div', 'stack');
  function update() {
    const { run, goal } = live.latest;
    const warnings = warningsByRun.get(live.id) ?? [];
    const dismiss = () => {
      warningsByRun.delete(live.id);
      update();
    };
    patch(element,
      h('div', 'run-head',
        h('div', 'run-title',
          h('h1', {}, run.pipeline),
          h('span', { role: 'status', id: 'run-status' }, badge(runStatus(run))),
          run.simulated && h('span', 'tag', 'Simulated'),
          run.scripted && h('span', 'tag', 'Scripted')),
        controls(live),
        goal && h('p', { class: 'goal', title: goal.slice(0, 2000) }, withCode(goal.slice(0, 2000))),
        statistics(live)),
      outcome(live),
      warnings.length > 0 && h('div', { class: 'warnings', 'data-key': 'warnings' },
        notice('partial', warnings.map((it) => h('p', {}, withCode(it)))),
        iconButton('close', 'Dismiss the warnings', { onclick: dismiss })));
  }
  return { element, update };
}
