// The messages and tool calls of one agent turn.

/** @import {AgentTurn, Turn} from '../lib/api-types.js' */
/** @import {Call} from '../lib/types.js' */
import { writtenBy } from '../lib/diff.js';
import { h } from '../lib/dom.js';
import { asText, oneLine } from '../lib/format.js';
import { mark } from '../lib/status.js';
import { diffLines } from './diff.js';
import { lazyDetails, textBlock } from './parts.js';

/** @param {Turn} turn */
export const agentTurnOf = (turn) => (turn.type === 'agent_turn' ? /** @type {AgentTurn} */ (turn) : turn.so_far);

/** A call's most informative argument. @param {unknown} callArguments */
function mainArgument(callArguments) {
  if (typeof callArguments === 'string') return callArguments;
  const values = Object(callArguments);
  return String(values.command ?? values.pattern ?? values.path ?? Object.values(values).find((it) => typeof it === 'string') ?? '');
}

/** @param {Call} call @param {number} at @param {boolean} isOpen */
function toolCall(call, at, isOpen) {
  const status = call.output === undefined ? mark({ tone: 'paused', label: 'No result yet' })
    : mark(call.is_error ? { tone: 'failed', label: 'Failed' } : { tone: 'passed', label: 'Done' });
  const summary = [h('strong', 'mono', call.name), h('span', 'mono muted clip', oneLine(mainArgument(call.arguments))), status];
  return lazyDetails({ class: 'call', 'data-key': `call ${at}`, open: isOpen }, summary, () => {
    const [file] = writtenBy(call);
    return [
      h('h4', {}, file ? 'Change' : 'Arguments'),
      file ? diffLines(file.lines) : textBlock(asText(call.arguments), 'code'),
      call.output !== undefined && [h('h4', {}, call.is_error ? 'Error' : 'Result'), textBlock(call.output || '(nothing)', 'code')],
    ];
  });
}

/**
 * @param {AgentTurn} turn
 * @param {{isWhole: boolean, reply?: string | null}} options Without `isWhole`, the prompt and the step's reply are not repeated.
 */
export function turnMessages({ messages, tool_calls: ended, turn_number: number, agent_state: state }, { isWhole, reply }) {
  const calls = ended.length > 0 ? ended : (messages.findLast((it) => it.role === 'assistant')?.tool_calls ?? []);
  const messageBlocks = messages.map(({ role, content }, at) => {
    if (role === 'tool' || !content.trim()) return null;
    if (role === 'assistant') {
      return !isWhole && content === reply && calls.length === 0
        ? h('p', 'muted clip', oneLine(content)) : textBlock(content, 'bare');
    }
    // Only the first user message of the first turn is the prompt. Later ones, such as steering, are always shown.
    const isPrompt = role === 'system' || (number === 1 && messages.findIndex((it) => it.role === 'user') === at);
    if (isPrompt && !isWhole) return null;
    const title = role === 'system' ? 'System prompt' : isPrompt ? 'Prompt' : 'Message';
    return lazyDetails({ class: 'call', 'data-key': `message ${at}` },
      [h('strong', {}, title), h('span', 'muted clip', oneLine(content))], () => textBlock(content));
  });
  return h('div', 'stack tight',
    state.compacted && h('p', 'muted', 'The conversation was compacted here.'),
    messageBlocks, calls.map((call, at) => toolCall(call, at, isWhole && at < 10)));
}
