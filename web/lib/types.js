// The shapes of the API's replies, as far as the page reads them. /openapi.json is the contract.

/**
 * @typedef {{input_tokens: number, output_tokens: number, cache_read_tokens?: number,
 *   cost_usd: number | null, estimated?: boolean}} Usage
 *
 * @typedef {{run: string, status: string, queued: boolean, waiting: number, pipeline: string, project: string,
 *   started: string, updated?: string | null, elapsed_ms: number, usage: Usage,
 *   simulated?: boolean, scripted?: boolean, failure: {node: string, reason: string} | null,
 *   pause: {kind: string, message: string} | null, workspace: {path: string, branch: string} | null,
 *   forked_from: {run: string, turn: number, usage?: Usage} | null, warnings?: string[]}} Run
 *
 * @typedef {{id: string, node: string, text: string, shown: string, kind: string, turn: number,
 *   deadline?: string | null, choices: {key: string, label: string, target?: string | null}[]}} Question
 *
 * @typedef {{id: number, node: string, item: string | null, scope: number, visit: number, attempt: number,
 *   type: string, state: string, outcome: string | null, reason: string | null, started: string,
 *   ended: string | null, elapsed_ms: number | null, usage: Usage, model: string | null, agent_turns: number,
 *   has_diff: boolean, last_turn: number}} Step
 *
 * @typedef {Step & {system_prompt: string | null, prompt: string | null, output: string | null,
 *   command: {command: string, stderr: string, exit_code: number} | null, data?: unknown, notes: string | null,
 *   context_updates?: object, question: string | null, shown: string | null,
 *   answers: ({choice: string, text?: string} | null)[], warnings: string[], open_turn: number | null}} StepDetail
 *
 * @typedef {{id: number, parent: number, node: string, name: string, turn: number, status: string | null}} Scope
 *
 * @typedef {{run: Run, turn: number, now: string, goal: string, result?: unknown, questions: Question[],
 *   steps: Step[], scopes: Scope[]}} Timeline
 *
 * @typedef {{id: string, name: string, arguments: unknown, output?: string, is_error?: boolean}} Call
 * @typedef {{role: string, content: string, tool_calls?: Call[]}} Message
 * @typedef {{turn_number: number, model: string, messages: Message[], tool_calls: Call[], token_usage: Usage,
 *   agent_state: {compacted?: boolean}}} AgentTurn
 * @typedef {{turn: number, type: string, node: string | null, time: string, text: string, step: number | null,
 *   so_far?: AgentTurn} & Partial<AgentTurn>} Turn
 *
 * @typedef {{calls: number, usage: Usage, node?: string, model?: string}} Cost
 * @typedef {{total: Usage, nodes: Cost[], models: Cost[]}} Costs
 */

/**
 * @typedef {{run?: string, view?: string, child?: string, node?: string, step?: string, turn?: string,
 *   search?: string, status?: string}} Route
 *
 * A part of the page. `update` is called whenever the address or the run may have changed.
 * @typedef {{element: HTMLElement, update: (route: Route) => void}} View
 */

export {};
