// Maps times to positions on the timeline. Long waits are shortened, or a night at a gate would leave the work no room.

/** @param {[number, number][]} work The periods in which steps ran, sorted by start. @param {number} start @param {number} end */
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
    /** The position of a time, from 0 to 100. @param {number} time */
    percent: (time) => (100 * shortened(time)) / whole,
  };
}
