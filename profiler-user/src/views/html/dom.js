// Small helpers for the page. Names only ever become text nodes.

/** @param {string} id */
export const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {string} id */
export const input = (id) => /** @type {HTMLInputElement} */ (element(id));

/** @param {string} tag @param {string} className @param {(Node | string)[]} children */
export function make(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/** @param {string} label @param {() => void} press */
export function button(label, press, isPressed = false) {
  const made = make("button", "", label);
  if (isPressed) made.ariaPressed = "true";
  made.addEventListener("click", press);
  return made;
}

/** The first `figures` cells are numbers. @param {number} figures @param {(Node | string)[]} cells */
export const tableRow = (figures, ...cells) =>
  make("tr", "", ...cells.map((cell, column) => make("td", column < figures ? "number" : "", cell)));

/** Replaces a list's items. Its buttons are one stop for Tab, and keep the focus. @param {string} id @param {Node[]} items */
export function fill(id, items) {
  const list = element(id);
  const place = [...list.querySelectorAll("button")].indexOf(/** @type {HTMLButtonElement} */ (document.activeElement));
  list.replaceChildren(...items);
  const buttons = [...list.querySelectorAll("button")];
  const stop = buttons[Math.min(place, buttons.length - 1)] ?? buttons.find((it) => it.ariaPressed) ?? buttons[0];
  for (const each of buttons) each.tabIndex = each === stop ? 0 : -1;
  if (place >= 0) stop?.focus({ preventScroll: true });
  list.onkeydown = ({ key, target }) => {
    const at = buttons.indexOf(/** @type {HTMLButtonElement} */ (target));
    const next = buttons[{ ArrowUp: at - 1, ArrowDown: at + 1, Home: 0, End: buttons.length - 1 }[key] ?? -1];
    if (at < 0 || !next) return true;
    [buttons[at].tabIndex, next.tabIndex] = [-1, 0];
    next.focus();
    return false;
  };
}

/** @param {number} nanoseconds */
export function duration(nanoseconds) {
  const step = Math.min(3, Math.floor(Math.log10(Math.max(nanoseconds, 1)) / 3));
  return `${Number((nanoseconds / 1000 ** step).toPrecision(4))} ${["ns", "us", "ms", "s"][step]}`;
}

/** @param {number} weight @param {string | null} unit */
export const amount = (weight, unit) =>
  unit === null ? duration(weight) : `${Math.round(weight).toLocaleString("en")} ${unit}`;

/** @param {number} part @param {number} whole */
export const share = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(2)}%`;

/** A time in the recording, also by its machine's clock. @param {number} microseconds @param {[number, number][]} clock */
export function moment(microseconds, clock) {
  const start = clock.filter(([from]) => from <= microseconds).pop()?.[1];
  const ofDay = start === undefined ? "" : ` (${new Date(start + microseconds / 1000).toISOString().slice(11, 23)})`;
  return `+${(microseconds / 1e6).toFixed(3)} s${ofDay}`;
}
