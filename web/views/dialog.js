// A modal form. It stays open, showing the server's error, until its request succeeds.

/** @import {Child, Props} from '../lib/dom.js' */
import { byId, h } from '../lib/dom.js';
import { errorSlot, submitOnControlEnter, withCode } from './parts.js';

/** @param {string} label @param {Props} props With `rows`, the field is a text area. @param {string} [hint] */
export function field(label, props, hint) {
  const hintId = `hint-${props.name}`;
  return h('div', 'field',
    h('label', 'field', label, h(props.rows ? 'textarea' : 'input', { autocomplete: 'off', 'aria-describedby': hint && hintId, ...props })),
    hint && h('small', { id: hintId }, withCode(hint)));
}

/**
 * @param {{title: string, about: string, fields?: Child, action: string, closeLabel?: string, isDestructive?: boolean,
 *   signal: AbortSignal, send: (values: Record<string, string>) => Promise<void>}} options
 *   `values` leaves out the fields that are empty.
 */
export function openDialog({ title, about, fields, action, closeLabel = 'Close', isDestructive, signal, send }) {
  const problem = errorSlot();
  /** @returns {void} */
  const close = () => dialog.close();
  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = 'true';
    problem.report(null);
    const entries = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
    await send(Object.fromEntries(entries.filter(([, value]) => value))).then(close, problem.report);
    form.ariaBusy = null;
  }
  const form = h('form', { class: 'stack roomy', onsubmit, onkeydown: submitOnControlEnter },
    h('div', 'stack tight', h('h2', { id: 'dialog-title' }, title), h('p', { class: 'muted', id: 'dialog-about' }, about)),
    fields, problem.element,
    h('div', 'actions end',
      h('button', { class: 'button', type: 'button', onclick: close }, closeLabel),
      h('button', `button ${isDestructive ? 'danger' : 'primary'}`, action)));
  const dialog = h('dialog', { 'aria-labelledby': 'dialog-title', 'aria-describedby': 'dialog-about' }, form);
  dialog.addEventListener('close', () => {
    dialog.remove();
    // The action may have removed the button that opened the dialog, which loses the focus.
    if (document.activeElement === document.body) byId('main').focus({ preventScroll: true });
  });
  signal.addEventListener('abort', close);
  document.body.append(dialog);
  dialog.showModal();
}
