// What the browser remembers. Where storage is forbidden, it lasts as long as the page.

/** @type {Map<string, string | null>} */
const fallback = new Map();

/** @param {string} name */
export function recall(name) {
  try {
    return fallback.get(name) ?? localStorage.getItem(`orchestra.${name}`);
  } catch {
    return null;
  }
}

/** @param {string} name @param {string | null} value */
export function remember(name, value) {
  try {
    if (value === null) localStorage.removeItem(`orchestra.${name}`);
    else localStorage.setItem(`orchestra.${name}`, value);
  } catch {
    fallback.set(name, value);
  }
}
