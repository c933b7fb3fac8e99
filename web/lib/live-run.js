// A run's steps, scopes and questions, kept up to date.

/** @import {Scope, Step, Timeline} from './types.js' */
import { get, isPassing } from './api.js';
import { followTurns } from './events.js';
import { every, paced } from './pace.js';

export class LiveRun {
  /** In the order that they started. @type {Map<number, Step>} */
  steps = new Map();
  /** @type {Map<number, Scope>} */
  scopes = new Map();
  /** @type {AbortController | null} */
  #stream = null;
  #clockOffset = 0;

  /**
   * @param {Timeline} timeline @param {AbortSignal} signal
   * @param {(error: unknown) => void} onChange Gets null unless the run can no longer be read.
   */
  constructor(timeline, signal, onChange) {
    this.id = timeline.run.run;
    this.path = `pipelines/${this.id}`;
    this.signal = signal;
    this.latest = timeline;
    this.refresh = paced(async () => {
      try {
        this.#take(await get(`${this.path}/timeline`, { after: this.latest.turn }));
      } catch (error) {
        if (!isPassing(error) && !signal.aborted) onChange(error);
        return;
      }
      if (!signal.aborted) onChange(null);
    }, 200, signal);
    // No event tells of a process that died, or of a stopped run that was resumed.
    every(2500, this.refresh, signal);
    // A browser has few connections to a host, so a tab in the background gives its own up.
    document.addEventListener('visibilitychange', () => document.hidden && this.#stream?.abort(), { signal });
    signal.addEventListener('abort', () => this.#stream?.abort());
    this.#take(timeline);
  }

  get run() {
    return this.latest.run;
  }

  /** Changes whenever anything in the run does. */
  get version() {
    return `${this.latest.turn} ${this.run.status}`;
  }

  get isGoing() {
    return this.run.status === 'running' && !this.run.queued;
  }

  /** By the server's clock. */
  get now() {
    return Date.now() + this.#clockOffset;
  }

  get elapsedMs() {
    const { elapsed_ms: elapsed, updated } = this.run;
    return elapsed + (this.isGoing && updated ? Math.max(0, this.now - Date.parse(updated)) : 0);
  }

  /** When the step ended, or how far it has come. Null if it was broken off at an unknown time. @param {Step} step */
  endOf(step) {
    if (step.ended) return Date.parse(step.ended);
    return step.state === 'running' || step.state === 'waiting' ? this.now : null;
  }

  /** @param {Step} step */
  elapsedOf(step) {
    const end = this.endOf(step);
    return step.ended || end === null ? step.elapsed_ms : end - Date.parse(step.started);
  }

  /** @param {string} node */
  stepsOf(node) {
    return [...this.steps.values()].filter((step) => step.node === node);
  }

  /** @param {Timeline} timeline */
  #take(timeline) {
    this.latest = timeline;
    this.#clockOffset = Date.parse(timeline.now) - Date.now();
    for (const step of timeline.steps) this.steps.set(step.id, step);
    for (const scope of timeline.scopes) this.scopes.set(scope.id, scope);
    if (['running', 'paused'].includes(this.run.status)) this.#listen();
  }

  async #listen() {
    if (this.#stream || document.hidden || this.signal.aborted) return;
    this.#stream = new AbortController();
    try {
      await followTurns(this.path, this.latest.turn, this.#stream.signal, (turn) => {
        if (turn > this.latest.turn) this.refresh();
      });
    } catch {
      // The next refresh reconnects, or shows that it cannot.
    }
    this.#stream = null;
  }
}
