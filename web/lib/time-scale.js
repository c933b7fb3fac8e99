// Places times along the timeline. A night spent at a gate would squeeze all work into a sliver, so waits are shortened.

/** @param {[number, number][]} work When steps were at work, by start. @param {number} start @param {number} end */
export function timeScale(work, start, end) {
  /** @type {[number, number][]} */
  const waits = [];
  let reached = start;
  for (const [from, to] of [...work, [end, end]]) {
    if (from - reached > 1000) waits.push([reached, from]);
    reached = Math.max(reached, to);
  }
  const busy = end - start - waits.reduce((sum, [from, to]) => sum + to - from, 0);
  const longest = Math.max(1, busy / 8);
  const long = waits.filter(([from, to]) => to - from > longest);

  /** @param {number} time */
  const shortened = (time) => long.reduce(
    (at, [from, to]) => at - Math.max(0, Math.min(time, to) - from) * (1 - longest / (to - from)),
    time - start,
  );
  const whole = Math.max(1, shortened(end));
  return {
    isShortened: long.length > 0,
    /** From 0 to 100. @param {number} time */
    percent: (time) => (100 * shortened(time)) / whole,
  };
}
