// Formats numbers, times and text for display.

/** @import {Step, Usage} from './api-types.js' */

const WHOLE = new Intl.NumberFormat('en');
const COMPACT = new Intl.NumberFormat('en', { notation: 'compact', maximumFractionDigits: 1 });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: 'medium', hourCycle: 'h23' });
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium' });
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'medium' });

/** @param {number} value */
export const number = (value) => WHOLE.format(value);

/** @param {number} value @param {string} noun */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? '' : 's'}`;

/** @param {number} ms */
export function duration(ms) {
  if (ms < 999.5) return `${Math.max(0, Math.round(ms))}ms`;
  if (ms < 9950) return `${(ms / 1000).toFixed(1)}s`;
  const seconds = Math.round(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (minutes === 0) return `${seconds}s`;
  if (hours === 0) return `${minutes}m ${seconds % 60}s`;
  return hours < 48 ? `${hours}h ${minutes % 60}m` : `${Math.floor(hours / 24)}d ${hours % 24}h`;
}

/** @param {string} time */
export const clock = (time) => CLOCK.format(new Date(time));

/** @param {string} time */
export const moment = (time) => MOMENT.format(new Date(time));

/** @param {string} time */
export function ago(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60_000);
  if (minutes < 1) return 'just now';
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return minutes < 7 * 24 * 60 ? `${count(Math.floor(minutes / (24 * 60)), 'day')} ago` : DATE.format(new Date(time));
}

/** @param {Usage} usage */
export const hasUsage = (usage) => usage.input_tokens + usage.output_tokens > 0 || usage.cost_usd !== 0;

/** @param {Usage} usage */
export const tokens = (usage) => (usage.estimated ? '~' : '') + COMPACT.format(usage.input_tokens + usage.output_tokens);

/** @param {Usage} usage */
export function cost({ cost_usd: dollars }) {
  if (dollars === null) return 'unknown';
  if (dollars === 0) return '$0.00';
  if (dollars < 0.0001) return '<$0.0001';
  return `$${dollars.toFixed(dollars < 1 ? 4 : 2)}`;
}

/** The item, visit and attempt that distinguish a step from its node's other steps. @param {Step} step */
export function stepQualifier({ item, visit, attempt }) {
  const parts = [item !== null && `item ${item}`, visit > 1 && `visit ${visit}`, attempt > 1 && `attempt ${attempt}`];
  return parts.filter(Boolean).join(', ');
}

/** @param {string} word */
export const sentence = (word) => word.charAt(0).toUpperCase() + word.slice(1).replaceAll('_', ' ');

/** @param {string} text */
export const oneLine = (text) => text.slice(0, 300).replace(/\s+/g, ' ').trim();

/** @param {string} path */
export const baseName = (path) => path.split('/').filter(Boolean).at(-1) ?? path;

/** @param {unknown} value */
export const asText = (value) => (typeof value === 'string' ? value : JSON.stringify(value, null, 2));
