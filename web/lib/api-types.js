// The API's responses, with only the fields that the page reads.
// Each type is named after its schema in /openapi.json, and tests/it/http_openapi.rs checks it against that schema.

/**
 * @typedef {{input_tokens: number, output_tokens: number, cache_read_tokens: number,
 *   cost_usd: number | null, estimated?: boolean}} Usage
 *
 * @typedef {{run: string, status: string, queued: boolean, waiting: number, pipeline: string, project: string,
 *   failed_items: number, failed_branches: number,
 *   started: string, updated: string | null, elapsed_ms: number, usage: Usage, simulated: boolean, scripted: boolean,
 *   failure: {node: string, reason: string, kind?: string | null, permanent_cause?: string | null} | null,
 *   pause: {kind: string, message: string} | null, workspace: {path: string, branch: string} | null,
 *   forked_from: {run: string, turn: number, usage: Usage} | null}} Summary
 *
 * @typedef {Summary & {warnings?: string[] | null}} Run
 *
 * @typedef {{id: string, node: string, text: string, shown: string, kind: string, turn: number,
 *   deadline: string | null, choices: {key: string, label: string, target: string | null}[]}} OpenQuestion
 *
 * @typedef {{id: number, node: string, item: string | null, scope: number, visit: number, attempt: number,
 *   type: string, state: string, outcome: string | null, reason: string | null, started: string,
 *   ended: string | null, elapsed_ms: number | null, usage: Usage, model: string | null, agent_turns: number,
 *   has_diff: boolean, last_turn: number}} Step
 *
 * @typedef {Step & {system_prompt: string | null, prompt: string | null, output: string | null,
 *   command: {command: string, stderr: string, exit_code: number} | null, data: unknown, notes: string | null,
 *   context_updates: object, question: string | null, shown: string | null,
 *   answers: ({choice: string, text?: string} | null)[], warnings: string[], open_turn: number | null}} StepDetail
 *
 * @typedef {{id: number, parent: number, node: string, name: string, turn: number, status: string | null}} Scope
 *
 * @typedef {{run: Summary, turn: number, now: string, goal: string, result: unknown, questions: OpenQuestion[],
 *   steps: Step[], scopes: Scope[]}} Timeline
 *
 * @typedef {{id: string, name: string, arguments: unknown}} ToolCall
 * @typedef {ToolCall & {output: string, is_error: boolean}} CallRecord
 * @typedef {{role: string, content: string, tool_calls?: ToolCall[]}} Message
 * @typedef {{turn_number: number, model: string, messages: Message[], tool_calls: CallRecord[], token_usage: Usage,
 *   agent_state: {compacted?: boolean}}} AgentTurn
 * @typedef {{turn: number, type: string, node: string | null, time: string, text: string, step: number | null,
 *   so_far?: AgentTurn} & Partial<AgentTurn>} Turn
 *
 * @typedef {{node: string, calls: number, usage: Usage}} NodeCost
 * @typedef {{model: string, calls: number, usage: Usage}} ModelCost
 * @typedef {{total: Usage, nodes: NodeCost[], models: ModelCost[]}} Costs
 *
 * @typedef {{patch: string | null, reason: string | null}} Diff
 */

export {};
