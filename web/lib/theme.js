// Light or dark. Choosing what the system has goes back to following the system.

import { patch } from './dom.js';
import { icon } from './icons.js';
import { recall, remember } from './storage.js';

/** @param {HTMLElement} button */
export function setUpTheme(button) {
  const prefersDark = matchMedia('(prefers-color-scheme: dark)');
  const system = () => (prefersDark.matches ? 'dark' : 'light');
  const other = () => ((recall('theme') ?? system()) === 'dark' ? 'light' : 'dark');
  const apply = () => {
    document.documentElement.style.colorScheme = recall('theme') ?? '';
    button.title = button.ariaLabel = `Switch to the ${other()} theme`;
    patch(button, icon(other() === 'dark' ? 'moon' : 'sun'));
  };
  button.onclick = () => {
    remember('theme', other() === system() ? null : other());
    apply();
  };
  prefersDark.addEventListener('change', apply);
  apply();
}
