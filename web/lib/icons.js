// The icons, as strokes on a 16 by 16 grid.

const RING = 'M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5';

const PATHS = {
  passed: `${RING}M5.3 8.2l1.9 1.9 3.5-4`,
  failed: `${RING}M5.9 5.9l4.2 4.2m0-4.2-4.2 4.2`,
  partial: `${RING}M8 5v3.4M8 10.9v.1`,
  running: 'M8 1.75A6.25 6.25 0 1 1 1.75 8',
  waiting: 'M3.5 2.5h9A1.5 1.5 0 0 1 14 4v5.5a1.5 1.5 0 0 1-1.5 1.5H8l-3.2 2.8V11H3.5A1.5 1.5 0 0 1 2 9.5V4a1.5 1.5 0 0 1 1.5-1.5',
  paused: `${RING}M6.5 6v4m3-4v4`,
  stopped: `${RING}M5.5 8h5`,
  clock: `${RING}M8 4.8V8l2.2 1.4`,
  fork: 'M4.5 5.5v5m7-5c0 3.5-7 1.5-7 5M4.5 2a1.75 1.75 0 1 0 0 3.5 1.75 1.75 0 0 0 0-3.5m7 0a1.75 1.75 0 1 0 0 3.5 1.75 1.75 0 0 0 0-3.5m-7 8.5a1.75 1.75 0 1 0 0 3.5 1.75 1.75 0 0 0 0-3.5',
  play: 'M4.5 3v10l8-5z',
  stop: 'M4 4h8v8H4z',
  steer: 'M14 2 7 9m7-7-4.5 12L7 9 2 6.5z',
  link: 'M6.5 9.5l3-3M7 4.5l1-1a3.2 3.2 0 0 1 4.5 4.5l-1 1M9 11.5l-1 1A3.2 3.2 0 0 1 3.5 8l1-1',
  close: 'M4 4l8 8m0-8-8 8',
  left: 'M10 3.5 5.5 8l4.5 4.5',
  right: 'M6 3.5 10.5 8 6 12.5',
  plus: 'M8 3.5v9M3.5 8h9',
  minus: 'M3.5 8h9',
  fit: 'M2.5 6V2.5H6m4 0h3.5V6m0 4v3.5H10m-4 0H2.5V10',
  locate: 'M8 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8V1.5M8 12v2.5M4 8H1.5M12 8h2.5',
  turn: 'M3 2.5V7a3 3 0 0 0 3 3h7M10 7l3 3-3 3',
  search: 'M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9m3.3 7.8 3.2 3.2',
  sun: 'M8 5.25a2.75 2.75 0 1 0 0 5.5 2.75 2.75 0 0 0 0-5.5M8 1.5v1m0 11v1M1.5 8h1m11 0h1M3.4 3.4l.7.7m7.8 7.8.7.7m0-9.2-.7.7m-7.8 7.8-.7.7',
  moon: 'M13.5 9.5a5.75 5.75 0 1 1-7-7 5.5 5.5 0 0 0 7 7',
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  const namespace = 'http://www.w3.org/2000/svg';
  const svg = document.createElementNS(namespace, 'svg');
  svg.setAttribute('class', `icon icon-${name}`);
  svg.setAttribute('viewBox', '0 0 16 16');
  svg.setAttribute('aria-hidden', 'true');
  svg.appendChild(document.createElementNS(namespace, 'path')).setAttribute('d', PATHS[name]);
  return svg;
}
