// Requests to the server, with the token.

import { loadSetting, saveSetting } from './storage.js';

/** @typedef {Record<string, string | number | boolean | undefined>} Query */

/** Emits `reached` and `lost` for the connection, and `refused` when the token is rejected. */
export const server = new EventTarget();

export class ApiError extends Error {
  /** @param {number} status 0 if there was no reply. @param {string} message @param {string} [fix] */
  constructor(status, message, fix) {
    super(message);
    this.status = status;
    this.fix = fix;
  }
}

/** True if a retry may succeed. @param {unknown} error */
export const isTransient = (error) => !(error instanceof ApiError) || error.status === 0 || error.status >= 502;

/** Moves the token from the URL to storage, so that no copied link holds it. Returns whether a token is stored. */
export function takeTokenFromUrl() {
  const url = new URL(location.href);
  const token = url.searchParams.get('token');
  if (token !== null) {
    saveSetting('token', token.trim() || null);
    url.searchParams.delete('token');
    history.replaceState(null, '', url);
  }
  return loadSetting('token') !== null;
}

/** @param {string} path @param {Query} [query] @param {RequestInit} [init] */
export async function request(path, query = {}, init = {}) {
  const url = new URL(path, location.href);
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined && value !== '') url.searchParams.set(name, String(value));
  }
  const headers = { ...init.headers, Authorization: `Bearer ${loadSetting('token')}` };
  let response;
  try {
    response = await fetch(url, { ...init, headers, cache: 'no-store' });
  } catch {
    if (!init.signal?.aborted) server.dispatchEvent(new Event('lost'));
    throw new ApiError(0, 'The server cannot be reached.', 'Check that `orchestra serve` is still running.');
  }
  // A status of 502 or more comes from a proxy whose server is down.
  server.dispatchEvent(new Event(response.status >= 502 ? 'lost' : 'reached'));
  if (response.ok) return response;
  if (response.status === 401) server.dispatchEvent(new Event('refused'));
  const body = await response.json().catch(() => ({}));
  throw new ApiError(response.status, body.error ?? `The server answered ${response.status}.`, body.fix);
}

/** @param {string} path @param {Query} [query] @returns {Promise<any>} */
export const get = async (path, query) => (await request(path, query)).json();

/** @param {string} path @param {object} [body] @returns {Promise<any>} */
export async function post(path, body = {}) {
  const init = { method: 'POST', headers: { 'Content-Type': 'application/json' }, body: JSON.stringify(body) };
  return (await request(path, {}, init)).json();
}
