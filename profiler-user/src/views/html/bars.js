// The tree of a flame graph. A bar's children are only worked out once it is wide enough to show them.

import { BLOCKED, CAUSE_IS_WAITING, RUNNABLE, STATE } from "./profile.js";

/**
 * @import { Found } from "../search.js"
 * @import { Selection } from "./selection.js"
 * @typedef {{threads: boolean, wakers: boolean, causes: boolean, reverse: boolean}} ViewOptions
 */

/** The waker's or the cause's path that a view draws with a sample. @param {Selection} selection @param {ViewOptions} view @param {number} sample */
export const linkOf = ({ profile: { samples } }, view, sample) =>
  (view.causes && samples.causePath[sample]) || (view.wakers ? samples.wakerPath[sample] : 0);

/** The path of each sample, all in one flat array. */
export class Paths {
  /**
   * @param {Selection} selection @param {ViewOptions} view
   * @param {Found | null} gathered Only the paths with these are kept, from the first of them on.
   */
  constructor(selection, view, gathered) {
    const { samples, nodes } = selection.profile;
    this.selection = selection;
    /** A frame times two, plus 1 if it is waiting. */
    let steps = new Int32Array(1024);
    /** By sample. */
    this.starts = new Int32Array(samples.stack.length);
    this.ends = new Int32Array(samples.stack.length);
    let end = 0;
    /** @param {number} leaf @param {number} isWaiting */
    const append = (leaf, isWaiting) => {
      for (let node = leaf; node !== 0; node = nodes.parent[node]) {
        if (end === steps.length) {
          const larger = new Int32Array(2 * end);
          larger.set(steps);
          steps = larger;
        }
        steps[end++] = 2 * nodes.frame[node] + isWaiting;
      }
    };
    /** The samples, in an order in which each bar's lie together. */
    this.order = selection.shown.filter((sample) => {
      const [start, flags, link] = [end, samples.flags[sample], linkOf(selection, view, sample)];
      const isWaiting = Number((flags & STATE) === RUNNABLE || (flags & STATE) === BLOCKED);
      append(link, Number(link === samples.causePath[sample] && (flags & CAUSE_IS_WAITING) !== 0));
      append(samples.stack[sample], isWaiting);
      append(view.threads ? samples.thread[sample] : 0, isWaiting);
      append(samples.process[sample], isWaiting);
      if (!view.reverse) steps.subarray(start, end).reverse();
      let first = start;
      if (gathered && !gathered.rows[samples.row[sample]])
        while (first < end && !gathered.frames[steps[first] >> 1]) first++;
      [this.starts[sample], this.ends[sample]] = [first, end];
      return first < end;
    });
    this.steps = steps;
  }

  /** By sample: the depth of the first and of the last bar that a search finds, or 0. @param {Found} found */
  depthsOf(found) {
    const { steps, starts, ends, selection } = this;
    const [first, last] = [new Int32Array(starts.length), new Int32Array(starts.length)];
    const wanted = Uint8Array.from(found.frames, Number);
    for (const sample of wanted.includes(1) || found.rows.includes(true) ? this.order : []) {
      if (found.rows[selection.profile.samples.row[sample]])
        first[sample] = last[sample] = ends[sample] - starts[sample];
      for (let at = starts[sample]; at < ends[sample]; at++) {
        if (wanted[steps[at] >> 1] !== 1) continue;
        last[sample] = at - starts[sample] + 1;
        first[sample] ||= last[sample];
      }
    }
    return { first, last };
  }

  /** @param {number} sample @param {number} depth */
  framesTo(sample, depth) {
    return [...this.steps.subarray(this.starts[sample], this.starts[sample] + depth)].map((step) => step >> 1);
  }
}

/** @param {Bar | null} parent */
const depthBelow = (parent) => (parent ? parent.depth + 1 : 0);

/** A frame; or the root; or some siblings that are too thin to draw. */
export class Bar {
  /** @param {Paths} paths @param {Bar | null} parent @param {number} frame -1 if it is none. */
  constructor(paths, parent, frame) {
    this.paths = paths;
    this.parent = parent;
    this.frame = frame;
    /** @type {number} */ this.depth = depthBelow(parent);
    /** Its part of the paths' order. */
    this.first = 0;
    this.size = parent ? 0 : paths.order.length;
    /** The weight to its left. */
    this.start = 0;
    this.weight = parent ? 0 : paths.selection.weightOf(paths.order);
    this.waiting = 0;
    /** If it stands for siblings: the first, and the one after the last. @type {number[] | null} */ this.merged = null;
    /** @type {Bar[] | undefined} */ this.known = undefined;
  }

  get samples() {
    return this.paths.order.subarray(this.first, this.first + this.size);
  }

  /** The way to it from the root, as the page's address has it. @returns {string[]} */
  get route() {
    const route = [];
    for (let bar = /** @type {Bar} */ (this); bar.parent; bar = bar.parent)
      route.push(bar.merged?.join("-") ?? `${bar.frame}`);
    return route.reverse();
  }

  /** The bar that as much of a route as exists leads to. @param {(string | number)[]} route */
  follow(route) {
    let bar = /** @type {Bar} */ (this);
    for (const step of route) {
      const [frame, end] = `${step}`.split("-").map(Number);
      const children = bar.children();
      if (end !== undefined) return frame < end && end <= children.length ? bar.merge(frame, end) : bar;
      const child = children.find((child) => child.frame === frame);
      if (!child) break;
      bar = child;
    }
    return bar;
  }

  /** One bar for some of its children. @param {number} first @param {number} end */
  merge(first, end) {
    const [left, right] = [this.children()[first], this.children()[end - 1]];
    const [size, weight] = [right.first + right.size - left.first, right.start + right.weight - left.start];
    return Object.assign(new Bar(this.paths, this, -1), {
      merged: [first, end],
      first: left.first,
      start: left.start,
      size,
      weight,
    });
  }

  /** The widest first, so that those too thin to draw lie together. @returns {Bar[]} */
  children() {
    if (this.known) return this.known;
    const { steps, starts, ends, selection } = this.paths;
    const samples = this.samples.slice();
    /** @type {Map<number, Bar>} */ const byFrame = new Map();
    /** @type {Bar | undefined} */ let child;
    for (const sample of samples) {
      const at = starts[sample] + this.depth;
      if (at >= ends[sample]) continue;
      // Neighbours mostly share their frame, which saves looking it up.
      if (child?.frame !== steps[at] >> 1) child = byFrame.get(steps[at] >> 1);
      if (!child) {
        child = new Bar(this.paths, this, steps[at] >> 1);
        byFrame.set(child.frame, child);
      }
      child.size++;
      child.weight += selection.weights[sample];
      if (steps[at] & 1) child.waiting += selection.weights[sample];
    }
    this.known = [...byFrame.values()].sort((one, other) => other.weight - one.weight || one.frame - other.frame);
    let [first, start] = [this.first, this.start];
    for (const child of this.known) {
      [child.first, child.start] = [first, start];
      [first, start] = [first + child.size, start + child.weight];
    }
    if (child?.size === this.size) return this.known;
    for (const child of this.known) child.size = 0;
    for (const sample of samples) {
      const at = starts[sample] + this.depth;
      if (at < ends[sample] && child?.frame !== steps[at] >> 1) child = byFrame.get(steps[at] >> 1);
      this.paths.order[child && at < ends[sample] ? child.first + child.size++ : first++] = sample;
    }
    return this.known;
  }
}
