// A list of any length that renders only its visible rows. The list keeps the focus, because rows come and go.

import { h, patch } from './dom.js';

const ROW_HEIGHT = 32;
const OVERSCAN_ROWS = 10;

/**
 * @param {string} label @param {AbortSignal} signal
 * @param {(index: number) => HTMLElement} rowAt Renders a row. Choosing a row by keyboard clicks it.
 */
export function virtualList(label, signal, rowAt) {
  const rows = h('div', { class: 'rows', role: 'presentation' });
  const element = h('div', { class: 'virtual', role: 'listbox', tabindex: 0, 'aria-label': label }, rows);
  let [length, cursor, selected] = [0, 0, -1];

  function draw() {
    const first = Math.max(0, Math.floor(element.scrollTop / ROW_HEIGHT) - OVERSCAN_ROWS);
    const end = Math.min(length, first + Math.ceil(element.clientHeight / ROW_HEIGHT) + 2 * OVERSCAN_ROWS);
    const shown = [];
    for (let index = first; index < end; index++) {
      const row = rowAt(index);
      Object.assign(row, { id: `row-${index}`, role: 'option', tabIndex: -1, ariaSelected: String(index === selected) });
      Object.assign(row, { ariaPosInSet: String(index + 1), ariaSetSize: String(length) });
      row.dataset.key = String(index);
      row.classList.add('row');
      row.classList.toggle('cursor', index === cursor);
      row.style.cssText += `top: ${index * ROW_HEIGHT}px; height: ${ROW_HEIGHT}px`;
      shown.push(row);
    }
    patch(rows, shown);
    if (cursor >= first && cursor < end) element.setAttribute('aria-activedescendant', `row-${cursor}`);
    else element.removeAttribute('aria-activedescendant');
  }

  /** @param {number} index @param {number} margin How far from the edge to put a row that was not visible. */
  function moveTo(index, margin) {
    cursor = Math.max(0, Math.min(length - 1, index));
    const top = cursor * ROW_HEIGHT;
    const least = top + ROW_HEIGHT - element.clientHeight;
    if (element.scrollTop > top) element.scrollTop = top - margin;
    else if (element.scrollTop < least) element.scrollTop = least + margin;
    draw();
  }

  element.addEventListener('scroll', draw, { passive: true });
  element.addEventListener('focusin', ({ target }) => {
    if (target === element || !(target instanceof HTMLElement)) return;
    cursor = Number(target.dataset.key);
    element.focus({ preventScroll: true });
  });
  element.addEventListener('keydown', (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const page = Math.floor(element.clientHeight / ROW_HEIGHT);
    const by = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: length, Home: -length, Enter: 0, ' ': 0 }[event.key];
    if (by === undefined) return;
    event.preventDefault();
    moveTo(cursor + by, 0);
    if (by === 0) document.getElementById(`row-${cursor}`)?.click();
  });
  const observer = new ResizeObserver(draw);
  observer.observe(element);
  signal.addEventListener('abort', () => observer.disconnect());

  return {
    element,
    draw,
    /** @param {number} newLength @param {number} newSelected -1 for none. @param {boolean} isGrowing */
    update(newLength, newSelected, isGrowing) {
      const isAtEnd = element.scrollTop + element.clientHeight >= length * ROW_HEIGHT - 2;
      const follows = isAtEnd && newSelected < 0 && newLength > length && (isGrowing || element.scrollTop > 0);
      const isNewChoice = newSelected >= 0 && newSelected !== selected;
      [length, selected] = [newLength, newSelected];
      rows.style.height = `${length * ROW_HEIGHT}px`;
      if (follows) element.scrollTop = length * ROW_HEIGHT;
      if (isNewChoice) moveTo(selected, element.clientHeight / 2);
      else draw();
    },
  };
}
