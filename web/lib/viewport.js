// A pan-and-zoom viewport for a large picture. Scrolling is native, so touch and the arrow keys work without extra code.

import { h } from './dom.js';

const MARGIN = 24;
const MIN_LEGIBLE_SCALE = 0.7;

/** @param {string} label @param {AbortSignal} signal */
export function viewport(label, signal) {
  const canvas = h('div', 'canvas');
  const element = h('div', { class: 'viewport', tabindex: 0, role: 'group', 'aria-label': label }, canvas);
  let size = { width: 1, height: 1 };
  let [scale, isZoomed, isMoved] = [1, false, false];
  /** @type {Element | undefined} */
  let revealed;

  /** @param {number} value */
  function setScale(value) {
    scale = Math.min(3, Math.max(0.03, value));
    canvas.style.width = `${Math.floor(size.width * scale)}px`;
    canvas.style.height = `${Math.floor(size.height * scale)}px`;
  }
  const fitScale = () =>
    Math.min(1.1, (element.offsetWidth - 2 * MARGIN) / size.width, (element.offsetHeight - 2 * MARGIN) / size.height);

  /** Fits the whole picture if it stays legible, and otherwise fits its shorter side. */
  function setInitialScale() {
    const across = size.height > size.width ? (element.offsetWidth - 3 * MARGIN) / size.width : (element.offsetHeight - 3 * MARGIN) / size.height;
    setScale(fitScale() >= MIN_LEGIBLE_SCALE ? fitScale() : Math.max(MIN_LEGIBLE_SCALE, Math.min(0.9, across)));
  }

  /** @param {Element} node */
  function reveal(node) {
    revealed = node;
    const [box, port] = [node.getBoundingClientRect(), element.getBoundingClientRect()];
    if (box.top < port.top || box.bottom > port.bottom) element.scrollTop += (box.top + box.bottom - port.top - port.bottom) / 2;
    if (box.left < port.left || box.right > port.right) element.scrollLeft += (box.left + box.right - port.left - port.right) / 2;
  }

  /** @param {number} factor @param {{clientX: number, clientY: number}} [point] The point that stays fixed. The default is the centre. */
  function zoom(factor, point) {
    const [port, before] = [element.getBoundingClientRect(), canvas.getBoundingClientRect()];
    const { clientX: x, clientY: y } = point ?? { clientX: port.left + port.width / 2, clientY: port.top + port.height / 2 };
    setScale(scale * factor);
    isZoomed = true;
    const after = canvas.getBoundingClientRect();
    element.scrollLeft += after.left + ((x - before.left) / before.width) * after.width - x;
    element.scrollTop += after.top + ((y - before.top) / before.height) * after.height - y;
  }

  function fit() {
    setScale(fitScale());
    isZoomed = true;
  }

  element.addEventListener('wheel', (event) => {
    isMoved = true;
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(Math.exp(-Math.max(-30, Math.min(30, event.deltaY)) / 120), event);
  }, { passive: false });
  element.addEventListener('touchmove', () => (isMoved = true), { passive: true });
  element.addEventListener('keydown', ({ key, ctrlKey, metaKey }) => {
    if (ctrlKey || metaKey) return;
    if (key === '+' || key === '=') zoom(1.25);
    else if (key === '-') zoom(1 / 1.25);
    else if (key === '0') fit();
    else if (/^(Arrow|Page|Home|End)/.test(key)) isMoved = true;
  });

  /** @type {{x: number, y: number, left: number, top: number} | null} */
  let dragStart = null;
  element.addEventListener('pointerdown', (event) => {
    const isOnScrollbar = event.target === element && (event.offsetX >= element.clientWidth || event.offsetY >= element.clientHeight);
    isMoved ||= isOnScrollbar;
    const startsDrag = event.pointerType === 'mouse' && event.button === 0 && !isOnScrollbar;
    dragStart = startsDrag ? { x: event.clientX, y: event.clientY, left: element.scrollLeft, top: element.scrollTop } : null;
  });
  element.addEventListener('pointerup', () => (dragStart = null));
  element.addEventListener('pointermove', (event) => {
    if (!dragStart || event.buttons !== 1) return;
    const [dx, dy] = [event.clientX - dragStart.x, event.clientY - dragStart.y];
    if (!element.hasPointerCapture(event.pointerId) && Math.hypot(dx, dy) < 5) return;
    // Capturing also keeps the end of a drag from being a click on a node.
    element.setPointerCapture(event.pointerId);
    element.scrollTo(dragStart.left - dx, dragStart.top - dy);
    isMoved = true;
  });

  const observer = new ResizeObserver(() => {
    if (isZoomed || isMoved || !canvas.firstChild || element.offsetWidth === 0) return;
    setInitialScale();
    if (revealed?.isConnected) reveal(revealed);
  });
  observer.observe(element, { box: 'border-box' });
  signal.addEventListener('abort', () => observer.disconnect());

  return {
    element, canvas, reveal, zoom, fit,
    isMoved: () => isMoved,
    /** @param {{width: number, height: number}} box @param {boolean} isNewPicture */
    measure({ width, height }, isNewPicture) {
      size = { width, height };
      if (!isNewPicture) return setScale(scale);
      isZoomed = isMoved = false;
      setInitialScale();
    },
    /** @param {Element | undefined} node */
    follow(node) {
      isZoomed = isMoved = false;
      setInitialScale();
      if (node) reveal(node);
    },
  };
}
