// Reads a run's event stream. EventSource cannot send the token.

import { request } from './api.js';

/**
 * Calls `onTurn` with the number of the latest turn as turns arrive, until the stream ends or breaks.
 * @param {string} path The run's API path. @param {number} after @param {AbortSignal} signal
 * @param {(turn: number) => void} onTurn
 */
export async function followTurns(path, after, signal, onTurn) {
  const init = { signal, headers: { 'Last-Event-ID': String(after) } };
  const { body } = await request(`${path}/events`, { brief: true, after }, init);
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = '';
  while (reader) {
    const { done, value } = await reader.read();
    if (done) return;
    const lines = (rest + value).split('\n');
    rest = lines.pop() ?? '';
    const id = lines.findLast((line) => line.startsWith('id:'));
    if (id) onTurn(Number(id.slice(3)));
  }
}
