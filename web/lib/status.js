// The status of a run, a step or a scope, as a colour tone and a label.

/** @import {Scope, Step, Summary} from './api-types.js' */
import { h } from './dom.js';
import { sentence } from './format.js';
import { icon } from './icons.js';

/** @typedef {'passed' | 'failed' | 'partial' | 'running' | 'waiting' | 'paused' | 'stopped'} Tone */
/** @typedef {{tone: Tone, label: string}} Status */

/** @type {Map<string, Tone>} */
const TONES = new Map([
  ['succeeded', 'passed'], ['success', 'passed'], ['failed', 'failed'], ['fail', 'failed'],
  ['partial_success', 'partial'], ['retry', 'partial'], ['interrupted', 'partial'],
  ['running', 'running'], ['waiting', 'waiting'], ['paused', 'paused'],
  ['cancelled', 'stopped'], ['unfinished', 'stopped'], ['skipped', 'stopped'],
]);

/** A custom outcome counts as passed. @param {string} word @returns {Status} */
const statusOf = (word) => ({ tone: TONES.get(word) ?? 'passed', label: word === 'fail' ? 'Failed' : sentence(word) });

/** @param {Summary} run @returns {Status} */
export function runStatus(run) {
  if (run.queued) return { tone: 'paused', label: 'Queued' };
  return run.waiting > 0 ? { tone: 'waiting', label: 'Needs an answer' } : statusOf(run.status);
}

/** @param {Step} step */
export const stepStatus = (step) => statusOf(step.state === 'ended' ? (step.outcome ?? 'success') : step.state);

/** @param {Scope} scope @param {Summary} run */
export const scopeStatus = (scope, run) => statusOf(scope.status ?? (run.status === 'running' ? 'running' : 'unfinished'));

/** @param {Status} status */
export const badge = ({ tone, label }) => h('span', `badge tone-${tone}`, icon(tone), label);

/** @param {Status} status */
export const mark = ({ tone, label }) =>
  h('span', { class: `mark tone-${tone}`, role: 'img', 'aria-label': label, title: label }, icon(tone));
