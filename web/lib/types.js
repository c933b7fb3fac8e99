// The page's own shared types. Those of the API are in api-types.js.

/** @import {CallRecord, ToolCall} from './api-types.js' */

/**
 * The parts of the URL's hash.
 * @typedef {{run?: string, view?: string, child?: string, node?: string, step?: string, turn?: string,
 *   search?: string, status?: string}} Route
 */

/**
 * A part of the page. `update` is called whenever the URL or the run may have changed.
 * @typedef {{element: HTMLElement, update: (route: Route) => void}} View
 */

/**
 * A tool call, with its result if it has ended.
 * @typedef {ToolCall & Partial<CallRecord>} Call
 */

export {};
