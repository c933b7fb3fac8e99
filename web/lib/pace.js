// Keeps requests from piling up.

/**
 * A function that asks for `task` to be done: at once if it can be, and else once more after this time and a rest.
 * A slow task rests as long as it took, which leaves the server time for its runs.
 * @param {() => Promise<void>} task @param {number} restMs @param {AbortSignal} signal
 */
export function paced(task, restMs, signal) {
  let [isBusy, isWanted] = [false, false];
  return async () => {
    isWanted = true;
    if (isBusy) return;
    isBusy = true;
    try {
      while (isWanted && !signal.aborted) {
        isWanted = false;
        const began = performance.now();
        await task();
        await new Promise((resolve) => setTimeout(resolve, Math.max(restMs, performance.now() - began)));
      }
    } finally {
      isBusy = false;
    }
  };
}

/**
 * Repeats `task` while the page can be seen, and does it when the page comes back into sight.
 * @param {number} ms @param {() => unknown} task @param {AbortSignal} signal
 */
export function every(ms, task, signal) {
  const tick = () => document.hidden || task();
  const timer = setInterval(tick, ms);
  document.addEventListener('visibilitychange', tick, { signal });
  signal.addEventListener('abort', () => clearInterval(timer));
}

/**
 * Loads something anew whenever it is given another version, and again after a failure.
 * @param {() => Promise<void>} load @param {(error: unknown) => void} report Gets null after a success.
 * @param {AbortSignal} signal @param {number} [restMs]
 */
export function versioned(load, report, signal, restMs = 300) {
  /** @type {unknown} */
  let wanted;
  const ask = paced(() => load().then(() => report(null), (error) => {
    report(error);
    // Not at once, or each redraw would ask again.
    setTimeout(() => (wanted = undefined), 2000);
  }), restMs, signal);
  /** @param {string | number} version */
  return (version) => {
    if (version === wanted) return;
    wanted = version;
    ask();
  };
}
