// One file's changed lines.

/** @import {FileDiff, Line} from '../lib/diff.js' */
import { h } from '../lib/dom.js';
import { count } from '../lib/format.js';
import { lazyDetails } from './parts.js';

const LINES_PER_PAGE = 400;
const SIGNS = { added: '+', removed: '−', same: '', hunk: '' };

/** @param {Line} line */
const lineRow = ({ kind, text, before, after }) => h('div', `line ${kind}`,
  h('span', 'line-number', before), h('span', 'line-number', after), h('span', 'sign', SIGNS[kind]),
  h('span', 'line-text', text.length > 5000 ? `${text.slice(0, 5000)}…` : text));

/** @param {Line[]} lines */
export function diffLines(lines) {
  const hasNumbers = lines.some((line) => line.before ?? line.after);
  const rows = h('div', `lines ${hasNumbers ? '' : 'unnumbered'}`);
  const more = h('button', { class: 'button more', type: 'button', onclick: extend });
  function extend() {
    rows.append(...lines.slice(rows.childElementCount, rows.childElementCount + LINES_PER_PAGE).map(lineRow));
    more.hidden = rows.childElementCount === lines.length;
    more.textContent = more.hidden ? '' : `Show more (${count(lines.length - rows.childElementCount, 'line')} left)`;
  }
  extend();
  return h('div', {}, rows, more);
}

/** @param {Line[]} lines */
export function lineCounts(lines) {
  const [added, removed] = ['added', 'removed'].map((kind) => lines.filter((line) => line.kind === kind).length);
  return h('span', 'tally', h('span', 'tone-passed', `+${added}`), h('span', 'tone-failed', `−${removed}`));
}

/** A hash of the lines, used as a key so that an unchanged file stays expanded or collapsed. @param {Line[]} lines */
function fingerprint(lines) {
  let hash = 0;
  for (const { text } of lines) for (let at = 0; at < text.length; at++) hash = (Math.imul(hash, 31) + text.charCodeAt(at)) | 0;
  return `${lines.length} ${hash}`;
}

/** @param {FileDiff} file @param {boolean} isOpen */
export const fileDiff = ({ name, note, lines }, isOpen) =>
  lazyDetails({ class: 'file', open: isOpen, 'data-key': `${name} ${fingerprint(lines)}` },
    [h('span', { class: 'mono clip', title: name }, name), note && h('span', 'tag clip', note), lineCounts(lines)],
    () => diffLines(lines));
