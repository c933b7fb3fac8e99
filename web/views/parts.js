// Small pieces that several views use.

/** @import {Child, Children, Props} from '../lib/dom.js' */
/** @import {IconName} from '../lib/icons.js' */
/** @import {Tone} from '../lib/status.js' */
import { ApiError } from '../lib/api.js';
import { byId, h, patch } from '../lib/dom.js';
import { ago, moment, number, oneLine } from '../lib/format.js';
import { icon } from '../lib/icons.js';
import { panelHref } from '../lib/route.js';

const MAX_TEXT_CHARS = 30_000;

/** @param {IconName} name @param {string} label @param {Props} props With an `href`, the button is a link. */
export const iconButton = (name, label, props) =>
  h(props.href ? 'a' : 'button', { class: 'button quiet square', type: !props.href && 'button', 'aria-label': label, title: label, ...props }, icon(name));

/** @param {string} text Backticks mark code, as in the engine's messages. */
export const withCode = (text) => text.split(/`([^`\n]+)`/).map((part, at) => (at % 2 ? h('code', {}, part) : part));

/** @param {Tone} tone @param {Children} children */
export const notice = (tone, ...children) => h('div', `notice tone-${tone}`, icon(tone), h('div', 'notice-body', children));

/** @param {unknown} error */
export function problem(error) {
  if (!error) return null;
  const message = error instanceof Error ? error.message : String(error);
  const fix = error instanceof ApiError && error.fix;
  return h('div', { role: 'alert' }, notice('failed', h('p', {}, withCode(message)), fix && h('p', 'muted', withCode(fix))));
}

/** An element for a request's error, and a function that shows or clears the error. */
export function errorSlot() {
  const element = h('div', 'problem');
  return { element, report: (/** @type {unknown} */ error) => patch(element, problem(error)) };
}

/** @param {string} title @param {Children} children */
export const empty = (title, ...children) => h('div', 'empty', h('h2', {}, title), children);

/** @param {string} time */
export const when = (time) => h('time', { datetime: time, title: moment(time) }, ago(time));

/** @param {([string, Child] | false | null)[]} entries */
export const facts = (entries) =>
  h('dl', 'facts', entries.map((it) => it && h('div', { 'data-key': it[0] }, h('dt', {}, it[0]), h('dd', {}, it[1]))));

/** Text from a model, a person or a command. Very long text is truncated until the user expands it. @param {string} text @param {string} [kind] */
export function textBlock(text, kind = 'prose') {
  const key = `${text.length} ${text.slice(0, 40)} ${text.slice(-40)}`;
  const block = h('pre', { class: `text ${kind}`, 'data-key': key, 'data-fixed': true }, text.slice(0, MAX_TEXT_CHARS).trimEnd());
  if (text.length > MAX_TEXT_CHARS) {
    const onclick = () => block.replaceChildren(text);
    block.append('\n', h('button', { class: 'button', type: 'button', onclick }, `Show all ${number(text.length)} characters`));
  }
  return block;
}

/** @param {string} title @param {{isOpen?: boolean, hint?: string}} options @param {Children} children */
export const section = (title, { isOpen = true, hint }, ...children) =>
  h('details', { class: 'section', 'data-key': title, open: isOpen },
    h('summary', {}, icon('right'), h('h3', {}, title), hint && h('span', 'hint', oneLine(hint))),
    h('div', 'stack', children));

/** A <details> whose content is built when it is first opened. @param {Props} props @param {Child} summary @param {() => Child} content */
export function lazyDetails(props, summary, content) {
  const body = h('div', 'body');
  const details = h('details', { ...props, 'data-fixed': true }, h('summary', {}, icon('right'), summary), body);
  if (details.open) patch(body, content());
  else details.addEventListener('toggle', () => patch(body, content()), { once: true });
  return details;
}

/** @param {string} message */
export function toast(message) {
  const element = byId('toasts').appendChild(h('div', 'toast', message));
  setTimeout(() => element.remove(), 3500);
}

/** @param {string} title @param {Child} [status] @param {Child} [tools] */
export const panelHead = (title, status, tools) => h('div', { class: 'panel-head', 'data-key': 'head' },
  h('h2', { class: 'clip', title }, title), status,
  h('div', { class: 'actions', 'data-key': 'tools' }, tools,
    iconButton('link', 'Copy a link to this', { 'data-key': 'link', onclick: copyLink }),
    iconButton('close', 'Close the panel', { 'data-key': 'close', href: panelHref({}) })));

export async function copyLink() {
  try {
    await navigator.clipboard.writeText(location.href);
    toast('Link copied. It does not hold your token.');
  } catch {
    toast('Copy the link from the address bar. It does not hold your token.');
  }
}

/** Ctrl+Enter or ⌘+Enter in a text area sends its form. @param {KeyboardEvent} event */
export function submitOnControlEnter(event) {
  if (event.key !== 'Enter' || !(event.ctrlKey || event.metaKey) || !(event.target instanceof HTMLTextAreaElement)) return;
  event.preventDefault();
  event.target.form?.requestSubmit();
}
