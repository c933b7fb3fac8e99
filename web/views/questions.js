// The open questions of gates and chats, each with its form.

/** @import {LiveRun} from '../lib/live-run.js' */
/** @import {OpenQuestion} from '../lib/api-types.js' */
/** @import {View} from '../lib/types.js' */
import { post } from '../lib/api.js';
import { byId, h, patch } from '../lib/dom.js';
import { duration, moment, sentence } from '../lib/format.js';
import { icon } from '../lib/icons.js';
import { panelHref } from '../lib/route.js';
import { problem, submitOnControlEnter, textBlock, toast } from './parts.js';

/** @param {LiveRun} live @returns {View} */
export function questionsView(live) {
  const element = h('div', 'stack');
  /** Errors, by the turn that asked the question. @type {Map<number, unknown>} */
  const errors = new Map();
  /** @type {Set<number>} */
  const sent = new Set();

  /** @param {OpenQuestion} question @param {HTMLFormElement} form @param {string} [choice] */
  async function answer({ id, kind, turn }, form, choice) {
    if (sent.has(turn)) return;
    const text = String(new FormData(form).get('text')).trim() || undefined;
    sent.add(turn);
    errors.delete(turn);
    update();
    // As in a terminal, a chat message may be one of the chat's commands.
    const body = kind === 'chat' && !choice ? { choice: text } : { choice, text };
    try {
      await post(`${live.path}/questions/${encodeURIComponent(id)}/answer`, { ...body, turn });
      toast('Answer sent.');
    } catch (error) {
      sent.delete(turn);
      errors.set(turn, error);
      update();
    }
    live.refresh();
  }

  /** @param {string} deadline */
  function countdown(deadline) {
    const left = Date.parse(deadline) - live.now;
    return h('span', { class: 'deadline', title: moment(deadline) }, icon('clock'), left > 0 ? `Times out in ${duration(left)}` : 'Past its deadline');
  }

  /** @param {OpenQuestion} question */
  function card(question) {
    const { kind, turn, node, choices, deadline } = question;
    const isChat = kind === 'chat';
    const takesText = isChat || kind === 'text';
    const label = isChat ? 'Your message' : takesText ? 'Your answer' : 'Remark (optional)';
    /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
    const onsubmit = (event) => {
      event.preventDefault();
      if (takesText) answer(question, event.currentTarget);
    };
    const props = { class: 'question card stack', 'data-key': turn, 'aria-label': `Question from ${node}`, 'aria-busy': sent.has(turn) && 'true' };
    return h('form', { ...props, onsubmit, onkeydown: submitOnControlEnter },
      h('div', 'question-head',
        h('span', 'mark tone-waiting', icon('waiting')),
        h('h2', {}, question.text),
        deadline && countdown(deadline),
        h('a', { class: 'mono', href: panelHref({ node }) }, question.id)),
      question.shown.trim() && textBlock(question.shown),
      h('div', { class: 'answer', 'data-key': 'answer' },
        h('textarea', { name: 'text', rows: 1, required: takesText, placeholder: label, 'aria-label': label }),
        h('div', 'actions',
          takesText && h('button', 'button primary', 'Send'),
          choices.map((choice, at) => h('button', {
            class: `button choice ${at === 0 && !takesText ? 'primary' : ''}`,
            type: 'button',
            title: choice.target && `Goes to ${choice.target}`,
            // Answer by position, because keys and labels may repeat.
            onclick: (event) => answer(question, event.currentTarget.form, isChat ? choice.label : `#${at + 1}`),
          }, isChat || kind === 'yes_no' ? sentence(choice.label.replace(/^\//, '')) : choice.label)))),
      problem(errors.get(turn)));
  }

  function update() {
    const hadFocus = element.contains(document.activeElement);
    patch(element, live.latest.questions.map(card));
    if (hadFocus && !element.contains(document.activeElement)) byId('main').focus({ preventScroll: true });
  }
  return { element, update };
}
