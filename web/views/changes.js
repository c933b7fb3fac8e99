// What a run, a step or a turn did to the files.

/** @import {FileDiff} from '../lib/diff.js' */
/** @import {LiveRun} from '../lib/live-run.js' */
/** @import {Diff, Turn} from '../lib/api-types.js' */
/** @import {View} from '../lib/types.js' */
import { get } from '../lib/api.js';
import { parsePatch, writtenBy } from '../lib/diff.js';
import { h, patch } from '../lib/dom.js';
import { count, sentence } from '../lib/format.js';
import { reloadOnChange } from '../lib/pace.js';
import { fileDiff, lineCounts } from './diff.js';
import { empty, errorSlot, withCode } from './parts.js';

const FILES_PER_PAGE = 50;
const TURNS_PER_PAGE = 1000;
const MAX_EXPANDED_LINES = 1000;

/**
 * @param {LiveRun} live @param {AbortSignal} signal
 * @param {{step?: number, turn?: Turn}} subject With neither, the whole run is shown.
 */
export function changes(live, signal, { step, turn }) {
  const isWholeRun = step === undefined && !turn;
  const problem = errorSlot();
  const body = h('div', 'stack');
  /** What the file tools wrote. Shown when there is no patch. */
  const written = turn?.tool_calls?.flatMap(writtenBy) ?? [];
  let [after, scanned, isScanned, pages] = [0, 0, Boolean(turn), 1];
  let version = '';

  async function scan() {
    while (!turn && scanned < pages * TURNS_PER_PAGE && !signal.aborted) {
      /** @type {Turn[]} */
      const turns = await get(`${live.path}/turns`, { type: 'agent_turn', step, after });
      isScanned = turns.length === 0;
      if (isScanned) return;
      written.push(...turns.flatMap((it) => it.tool_calls?.flatMap(writtenBy) ?? []));
      scanned += turns.length;
      after = turns[turns.length - 1].turn;
    }
  }

  /** @param {FileDiff[]} files @param {string | null} reason @param {boolean} isPatch */
  function draw(files, reason, isPatch) {
    const shown = files.slice(0, pages * FILES_PER_PAGE);
    const hasMore = shown.length < files.length || (!isPatch && !isScanned);
    const why = reason && h('p', 'muted', withCode(sentence(reason).replace(/\.?$/, '. ')),
      !isPatch && files.length > 0 && 'This is what the file tools wrote; a command may have changed more.');
    const onclick = () => {
      pages++;
      load(`${version} ${pages}`);
    };
    let lines = 0;
    patch(body,
      files.length > 0 && isWholeRun && h('h2', 'changes-head', count(files.length, isPatch ? 'changed file' : 'edit'), lineCounts(files.flatMap((it) => it.lines))),
      files.length === 0 && isWholeRun ? empty(isPatch ? 'No file has changed' : 'No changes to show', why) : why,
      shown.map((file) => fileDiff(file, (lines += Math.min(400, file.lines.length)) <= MAX_EXPANDED_LINES)),
      hasMore && h('button', { class: 'button more', type: 'button', 'data-key': 'more', onclick }, 'Show more'));
    // In a side panel, hide the section if there is nothing to show.
    element.hidden = !isWholeRun && files.length === 0 && !hasMore && !(reason && live.run.workspace);
  }

  const load = reloadOnChange(async () => {
    /** @type {Diff} */
    const { patch: text, reason } = await get(`${live.path}/diff`, { step, turn: turn?.turn });
    if (text === null) await scan();
    draw(text === null ? written : parsePatch(text), reason, text !== null);
  }, (error) => {
    problem.report(error);
    if (error) element.hidden = false;
  }, signal, 1000);

  const element = h('div', { class: 'changes stack', hidden: !isWholeRun }, !isWholeRun && h('h3', {}, 'Changes'), problem.element, body);
  return {
    element,
    /** @param {string} next */
    update(next) {
      version = next;
      load(`${version} ${pages}`);
    },
  };
}

/** @param {LiveRun} live @param {AbortSignal} signal @returns {View} */
export function changesView(live, signal) {
  const all = changes(live, signal, {});
  return { element: h('div', 'sheet', all.element), update: () => all.update(live.version) };
}
