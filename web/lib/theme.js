// The light and dark themes. Choosing the system's current theme makes the page follow the system again.

import { patch } from './dom.js';
import { icon } from './icons.js';
import { loadSetting, saveSetting } from './storage.js';

/** @param {HTMLElement} button */
export function setUpTheme(button) {
  const prefersDark = matchMedia('(prefers-color-scheme: dark)');
  const system = () => (prefersDark.matches ? 'dark' : 'light');
  const other = () => ((loadSetting('theme') ?? system()) === 'dark' ? 'light' : 'dark');
  const apply = () => {
    document.documentElement.style.colorScheme = loadSetting('theme') ?? '';
    button.title = button.ariaLabel = `Switch to the ${other()} theme`;
    patch(button, icon(other() === 'dark' ? 'moon' : 'sun'));
  };
  button.onclick = () => {
    saveSetting('theme', other() === system() ? null : other());
    apply();
  };
  prefersDark.addEventListener('change', apply);
  apply();
}
