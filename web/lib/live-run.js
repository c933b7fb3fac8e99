// A run's steps, scopes and questions, kept up to date.

/** @import {Scope, Step, Timeline} from './api-types.js' */
import { get, isTransient } from './api.js';
import { followTurns } from './events.js';
import { every, throttled } from './pace.js';

export class LiveRun {
  /** The steps by id, in the order that they started. @type {Map<number, Step>} */
  steps = new Map();
  /** @type {Map<number, Scope>} */
  scopes = new Map();
  /** @type {AbortController | null} */
  #stream = null;
  #clockOffset = 0;

  /**
   * @param {Timeline} timeline @param {AbortSignal} signal
   * @param {(error: unknown) => void} onChange Receives null, or the error if the run can no longer be read.
   */
  constructor(timeline, signal, onChange) {
    this.id = timeline.run.run;
    this.path = `pipelines/${this.id}`;
    this.signal = signal;
    this.latest = timeline;
    this.refresh = throttled(async () => {
      try {
        this.#apply(await get(`${this.path}/timeline`, { after: this.latest.turn }));
      } catch (error) {
        if (!isTransient(error) && !signal.aborted) onChange(error);
        return;
      }
      if (!signal.aborted) onChange(null);
    }, 200, signal);
    // Poll too, because the stream does not report a crashed process or the resume of a stopped run.
    every(2500, this.refresh, signal);
    // A browser allows few connections to one host, so a background tab closes its stream.
    document.addEventListener('visibilitychange', () => document.hidden && this.#stream?.abort(), { signal });
    signal.addEventListener('abort', () => this.#stream?.abort());
    this.#apply(timeline);
  }

  get run() {
    return this.latest.run;
  }

  /** Changes whenever anything in the run does. */
  get version() {
    return `${this.latest.turn} ${this.run.status}`;
  }

  get isRunning() {
    return this.run.status === 'running' && !this.run.queued;
  }

  /** The current time by the server's clock. */
  get now() {
    return Date.now() + this.#clockOffset;
  }

  get elapsedMs() {
    const { elapsed_ms: elapsed, updated } = this.run;
    return elapsed + (this.isRunning && updated ? Math.max(0, this.now - Date.parse(updated)) : 0);
  }

  /** When the step ended, or the current time if it is active. Null if it was interrupted at an unknown time. @param {Step} step */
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
  #apply(timeline) {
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
