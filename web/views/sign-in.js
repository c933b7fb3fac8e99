// The sign-in form. It submits to the server, which renews the page's cookie. The URL's hash is kept.

/** @import {View} from '../lib/types.js' */
import { h } from '../lib/dom.js';
import { problem, withCode } from './parts.js';

/** @param {boolean} wasRefused @returns {View} */
export function signIn(wasRefused) {
  document.title = 'Sign in · Orchestra';
  const input = h('input', { name: 'token', type: 'password', required: true, autocomplete: 'off' });
  const element = h('form', { class: 'sign-in card stack', method: 'get' },
    h('h1', {}, 'Sign in'),
    h('p', 'muted', withCode('Paste the token from the link that `orchestra serve` printed when it started.')),
    wasRefused && problem('The server did not accept the token that this browser had.'),
    h('label', 'field', 'Token', input),
    h('button', 'button primary', 'Sign in'));
  return { element, update: () => input.focus() };
}
