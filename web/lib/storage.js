// Settings in localStorage. If the browser blocks storage, they last only until the page is closed.

/** @type {Map<string, string | null>} */
const fallback = new Map();

/** @param {string} name */
export function loadSetting(name) {
  try {
    return fallback.get(name) ?? localStorage.getItem(`orchestra.${name}`);
  } catch {
    return null;
  }
}

/** @param {string} name @param {string | null} value */
export function saveSetting(name, value) {
  try {
    if (value === null) localStorage.removeItem(`orchestra.${name}`);
    else localStorage.setItem(`orchestra.${name}`, value);
  } catch {
    fallback.set(name, value);
  }
}
