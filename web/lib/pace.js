// Throttling and polling, so that requests do not pile up.

/**
 * Returns a function that runs `task` now or, if the task is busy, once more after it ends and a delay has passed.
 * After a slow task the delay is as long as the task took, which leaves the server time for its runs.
 * @param {() => Promise<void>} task @param {number} delayMs @param {AbortSignal} signal
 */
export function throttled(task, delayMs, signal) {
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
        await new Promise((resolve) => setTimeout(resolve, Math.max(delayMs, performance.now() - began)));
      }
    } finally {
      isBusy = false;
    }
  };
}

/**
 * Repeats `task` while the page is visible, and runs it as soon as the page becomes visible again.
 * @param {number} ms @param {() => unknown} task @param {AbortSignal} signal
 */
export function every(ms, task, signal) {
  const tick = () => document.hidden || task();
  const timer = setInterval(tick, ms);
  document.addEventListener('visibilitychange', tick, { signal });
  signal.addEventListener('abort', () => clearInterval(timer));
}

/**
 * Returns a function that takes a version, and calls `load` if the version is new or the last load failed.
 * @param {() => Promise<void>} load @param {(error: unknown) => void} report Receives null after a success.
 * @param {AbortSignal} signal @param {number} [delayMs]
 */
export function reloadOnChange(load, report, signal, delayMs = 300) {
  /** @type {unknown} */
  let wanted;
  const requestLoad = throttled(() => load().then(() => report(null), (error) => {
    report(error);
    // Delay the retry, or every redraw would send the request again.
    setTimeout(() => (wanted = undefined), 2000);
  }), delayMs, signal);
  /** @param {string | number} version */
  return (version) => {
    if (version === wanted) return;
    wanted = version;
    requestLoad();
  };
}
