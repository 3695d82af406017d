// The profile's stacks, put together for one view, and what is added up from them.

/**
 * What data.rs writes.
 * @typedef {object} Data
 * @property {string | null} unit
 * @property {boolean[]} view
 * @property {[name: string, rgb: number[]][]} tints
 * @property {[name: string, module: string, whole: string, fn: number, running: number, waiting: number, shade: number][]} frames
 * @property {number[]} nodes
 * @property {number[]} samples
 *
 * @typedef {{threads: boolean, wakers: boolean, causes: boolean, reverse: boolean, idle: boolean}} ViewOptions
 * @typedef {{fn: number, self: number, total: number}} FunctionTotal
 */

/** The numbers of one sample. */
export const [PROCESS, THREAD, STACK, WAKER, CAUSE, FLAGS, WEIGHT, SITE, SAMPLE_SIZE] = [0, 1, 2, 3, 4, 5, 6, 7, 8];
export const [WAITING, IDLE] = [1, 2];

/** Every path lies in one flat array, so that 200,000 of them cost no objects. */
export class Stacks {
  /** @param {Data} data @param {ViewOptions} view */
  constructor(data, view) {
    const { nodes, samples } = data;
    this.data = data;
    /** @type {number[]} */ this.weights = [];
    /** @type {boolean[]} */ this.waiting = [];
    /** The function whose own time a wait is, or -1. @type {number[]} */ this.sites = [];
    /** Where each path starts in `frames`, and where the last one ends. */
    this.starts = [0];
    this.frames = new Int32Array(1024);
    this.deepest = 0;
    let end = 0;
    for (let at = 0; at < samples.length; at += SAMPLE_SIZE) {
      if (samples[at + FLAGS] & IDLE && !view.idle) continue;
      const link = (view.causes && samples[at + CAUSE]) || (view.wakers ? samples[at + WAKER] : 0);
      const start = end;
      for (let node of [link, samples[at + STACK], view.threads ? samples[at + THREAD] : 0, samples[at + PROCESS]]) {
        for (; node !== 0; node -= nodes[2 * node]) {
          if (end === this.frames.length) this.grow();
          this.frames[end++] = nodes[2 * node + 1];
        }
      }
      if (!view.reverse) this.frames.subarray(start, end).reverse();
      this.starts.push(end);
      this.deepest = Math.max(this.deepest, end - start);
      this.weights.push(samples[at + WEIGHT]);
      this.sites.push(samples[at + SITE] - 1);
      this.waiting.push((samples[at + FLAGS] & WAITING) !== 0);
    }
    this.total = this.weights.reduce((sum, weight) => sum + weight, 0);
  }

  grow() {
    const larger = new Int32Array(2 * this.frames.length);
    larger.set(this.frames);
    this.frames = larger;
  }

  /** The weight of the paths with any of these frames. @param {boolean[]} found */
  weightWith(found) {
    let sum = 0;
    this.weights.forEach((weight, path) => {
      let at = this.starts[path];
      while (at < this.starts[path + 1] && !found[this.frames[at]]) at++;
      if (at < this.starts[path + 1]) sum += weight;
    });
    return sum;
  }

  /**
   * Visits the functions of each path, outermost first. The array is reused.
   * @param {(functions: Int32Array, weight: number, path: number) => void} visit
   */
  eachPath(visit) {
    const functionOf = Int32Array.from(this.data.frames, (frame) => frame[3]);
    const functions = new Int32Array(this.deepest);
    this.weights.forEach((weight, path) => {
      let depth = 0;
      for (let at = this.starts[path]; at < this.starts[path + 1]; at++) {
        const fn = functionOf[this.frames[at]];
        if (fn >= 0) functions[depth++] = fn;
      }
      visit(functions.subarray(0, depth), weight, path);
    });
  }

  /** A path counts once towards a total, however often the function is on it. @returns {FunctionTotal[]} */
  functions() {
    const totals = this.data.frames.map((_, fn) => ({ fn, self: 0, total: 0 }));
    const lastCounted = new Int32Array(totals.length).fill(-1);
    this.eachPath((functions, weight, path) => {
      const owner = this.sites[path] >= 0 ? this.sites[path] : functions[functions.length - 1];
      if (owner !== undefined) totals[owner].self += weight;
      for (let at = 0; at < functions.length; at++) {
        const fn = functions[at];
        if (lastCounted[fn] !== path) totals[fn].total += weight;
        lastCounted[fn] = path;
      }
    });
    return totals.filter(({ total }) => total > 0);
  }

  /** Who calls a function's outermost frame, and what its innermost one calls; the heaviest first. @param {number} fn */
  relatives(fn) {
    /** @type {Map<number, number>[]} */ const sides = [new Map(), new Map()];
    this.eachPath((functions, weight) => {
      const first = functions.indexOf(fn);
      if (first < 0) return;
      [functions[first - 1], functions[functions.lastIndexOf(fn) + 1]].forEach((other, side) => {
        if (other !== undefined) sides[side].set(other, (sides[side].get(other) ?? 0) + weight);
      });
    });
    return sides.map((side) => [...side].sort((a, b) => b[1] - a[1]));
  }
}

/** A frame of the flame graph. Its children are only worked out once it is wide enough to show them. */
export class Bar {
  /** @param {Stacks} stacks @param {Bar | null} parent @param {number} frame */
  constructor(stacks, parent, frame, depth = 0) {
    this.stacks = stacks;
    this.parent = parent;
    this.frame = frame;
    /** @type {number} */ this.depth = depth;
    /** The weight to its left. */
    this.start = 0;
    this.weight = parent ? 0 : stacks.total;
    this.waiting = 0;
    this.paths = parent ? [] : stacks.weights.map((_, path) => path);
    /** @type {Bar[] | undefined} */ this.known = undefined;
  }

  /** The widest first, so that those too thin to draw lie together. @returns {Bar[]} */
  children() {
    if (this.known) return this.known;
    const { frames, starts, weights, waiting } = this.stacks;
    /** @type {Map<number, Bar>} */ const byFrame = new Map();
    /** @type {Bar | undefined} */ let child;
    for (const path of this.paths) {
      const at = starts[path] + this.depth;
      if (at >= starts[path + 1]) continue;
      // Neighbours mostly share their frame, which saves looking it up.
      if (child?.frame !== frames[at]) child = byFrame.get(frames[at]);
      if (!child) {
        child = new Bar(this.stacks, this, frames[at], this.depth + 1);
        byFrame.set(frames[at], child);
      }
      child.paths.push(path);
      child.weight += weights[path];
      if (waiting[path]) child.waiting += weights[path];
    }
    this.paths = [];
    this.known = [...byFrame.values()].sort((a, b) => b.weight - a.weight || a.frame - b.frame);
    let start = this.start;
    for (const child of this.known) {
      child.start = start;
      start += child.weight;
    }
    return this.known;
  }
}
