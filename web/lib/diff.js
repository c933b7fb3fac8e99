// Parses a git patch or an agent's tool calls into files and their changed lines.

/** @import {Call} from './types.js' */

/** @typedef {{kind: 'added' | 'removed' | 'same' | 'hunk', text: string, before?: number, after?: number}} Line */
/** @typedef {{name: string, note: string, lines: Line[]}} FileDiff */

/** Git quotes an unusual name as C does, byte by byte. @param {string} name */
function unquote(name) {
  if (!name.startsWith('"')) return name.replace(/\t$/, '');
  return name.slice(1, name.lastIndexOf('"')).replace(/(?:\\[0-7]{3})+|\\(.)/g, (escape, letter) => {
    if (letter) return letter === 't' ? '\t' : letter === 'n' ? '\n' : letter;
    return new TextDecoder().decode(Uint8Array.from(escape.split('\\').slice(1), (octal) => parseInt(octal, 8)));
  });
}

/** @param {FileDiff} file @param {string} line A line before the file's first hunk. */
function readHeader(file, line) {
  if (line.startsWith('new file')) file.note = 'new';
  else if (line.startsWith('deleted file')) file.note = 'deleted';
  else if (line.startsWith('new mode')) file.note = line;
  else if (line.startsWith('rename from ')) file.note = `was ${unquote(line.slice(12))}`;
  else if (line.startsWith('rename to ')) file.name = unquote(line.slice(10));
  else if (/^(Binary files|GIT binary)/.test(line)) file.lines.push({ kind: 'hunk', text: 'A binary file' });
}

/** @param {string} patch */
export function parsePatch(patch) {
  /** @type {FileDiff[]} */
  const files = [];
  let [before, after, isInHunk] = [0, 0, false];
  for (const line of patch.split('\n')) {
    const file = files.at(-1);
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    const text = line.slice(1);
    if (line.startsWith('diff --git ')) {
      // The line has the name twice, and the name may contain spaces. For a rename, a later header corrects it.
      const names = line.slice(11);
      files.push({ name: unquote(names.slice(Math.ceil(names.length / 2))).replace(/^b\//, ''), note: '', lines: [] });
      isInHunk = false;
    } else if (!file) continue;
    else if (hunk) {
      [before, after, isInHunk] = [Number(hunk[1]), Number(hunk[2]), true];
      file.lines.push({ kind: 'hunk', text: line });
    } else if (!isInHunk) readHeader(file, line);
    else if (line[0] === '+') file.lines.push({ kind: 'added', text, after: after++ });
    else if (line[0] === '-') file.lines.push({ kind: 'removed', text, before: before++ });
    else if (line[0] === ' ') file.lines.push({ kind: 'same', text, before: before++, after: after++ });
    else if (line[0] === '\\') file.lines.push({ kind: 'hunk', text: text.trim() });
  }
  return files;
}

/** What a `write-file` or `edit-file` call wrote. Empty for other tools. @param {Call} call @returns {FileDiff[]} */
export function writtenBy({ name, arguments: given, is_error: isError }) {
  const { path, content, old_text: old, new_text: replacement } = Object(given);
  /** @param {Line['kind']} kind @param {unknown} text @returns {Line[]} */
  const lines = (kind, text) => (text ? String(text).replace(/\n$/, '').split('\n').map((it) => ({ kind, text: it })) : []);
  const tool = name.split('__').at(-1);
  if (isError || typeof path !== 'string') return [];
  if (tool === 'write-file') return [{ name: path, note: 'written', lines: lines('added', content) }];
  if (tool !== 'edit-file') return [];
  return [{ name: path, note: 'edited', lines: [...lines('removed', old), ...lines('added', replacement)] }];
}
