// All that the reader has picked. It lives in the page's address, so that reloading, Back and a sent link all work.

/**
 * @typedef {object} State
 * @property {boolean} threads
 * @property {boolean} wakers
 * @property {boolean} causes
 * @property {boolean} reverse
 * @property {boolean} idle
 * @property {string} range Two times in microseconds, joined by "-".
 * @property {string} track "t" and a thread's number, or "p" and that of a pool's first thread.
 * @property {string} wait The number of the span that is shown in detail.
 * @property {string} search
 * @property {string} gather What the graph starts from: "search", or a function's number.
 * @property {string} zoom A bar's route, joined by ".".
 * @property {string} fn The function whose callers and callees are listed.
 * @property {string} order
 */

export class Address {
  /** @param {boolean[]} view @param {(state: State) => void} show */
  constructor([threads, wakers, causes, reverse], show) {
    const texts = { range: "", track: "", wait: "", search: "", gather: "", zoom: "", fn: "", order: "self" };
    /** @type {State} */ this.defaults = { threads, wakers, causes, reverse, idle: false, ...texts };
    this.show = show;
    this.state = this.read();
    /** @type {string | undefined} */ this.lastGesture = undefined;
    // A browser may put old values into the controls when it comes back to a page.
    for (const event of ["popstate", "pageshow"]) {
      addEventListener(event, () => {
        [this.state, this.lastGesture] = [this.read(), undefined];
        show(this.state);
      });
    }
  }

  /** @returns {State} */
  read() {
    const given = new URLSearchParams(location.hash.slice(1));
    const entries = Object.entries(this.defaults).map(([key, usual]) => {
      const value = given.get(key);
      return [key, value === null ? usual : typeof usual === "boolean" ? value === "true" : value];
    });
    return Object.fromEntries(entries);
  }

  /** @param {Partial<State>} change @param {string} [gesture] Changes in a row with the same one are one step for Back. */
  change(change, gesture) {
    const before = JSON.stringify(this.state);
    this.state = { ...this.state, ...change };
    if (JSON.stringify(this.state) === before) return;
    const usual = new Map(Object.entries(this.defaults));
    const picked = Object.entries(this.state).filter(([key, value]) => value !== usual.get(key));
    const address = `#${new URLSearchParams(picked.map(([key, value]) => [key, `${value}`]))}`;
    const isSameStep = gesture !== undefined && gesture === this.lastGesture;
    this.lastGesture = gesture;
    this.show(this.state);
    history[isSameStep ? "replaceState" : "pushState"](null, "", address);
  }
}

/** Works out a value anew only if one of its inputs has changed. @template {unknown[]} A @template R @param {(...inputs: A) => R} compute */
export function remembered(compute) {
  /** @type {{inputs: A, value: R} | undefined} */ let last;
  return (/** @type {A} */ ...inputs) => {
    if (!last?.inputs.every((each, at) => each === inputs[at])) last = { inputs, value: compute(...inputs) };
    return /** @type {{value: R}} */ (last).value;
  };
}
