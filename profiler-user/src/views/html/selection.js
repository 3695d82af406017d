// What is left of each sample in a range of time and some threads. It follows `parts.rs` and `presence.rs`.

import { SET_ASIDE } from "./profile.js";

/** @import { Profile } from "./profile.js" */

export class Selection {
  /**
   * @param {Profile} profile @param {number[] | null} range @param {Set<number> | null} threads
   * @param {boolean} keepsIdle
   */
  constructor(profile, range, threads, keepsIdle) {
    const { samples, waits } = profile;
    this.profile = profile;
    this.range = range;
    this.from = range?.[0] ?? 0;
    this.to = range?.[1] ?? profile.data.duration;
    this.weights = samples.weight.slice();
    this.counts = samples.count.slice();
    for (let wait = 0; wait < waits.thread.length; wait++) {
      if (threads && !threads.has(waits.thread[wait])) {
        this.weights.fill(0, waits.firstSample[wait], waits.firstSample[wait + 1]);
      } else if (range) {
        this.cut(wait);
      }
    }
    const shown = [];
    for (let sample = 0; sample < this.weights.length; sample++) {
      if (this.weights[sample] > 0 && (keepsIdle || !(samples.flags[sample] & SET_ASIDE))) shown.push(sample);
    }
    /** The samples that are drawn. */
    this.shown = new Int32Array(shown);
    this.total = this.weightOf(this.shown);
  }

  /** @param {Int32Array} samples */
  weightOf(samples) {
    return samples.reduce((sum, sample) => sum + this.weights[sample], 0);
  }

  /** @param {number} wait */
  cut(wait) {
    const { profile, weights, counts, from, to } = this;
    const { spans, waits } = profile;
    let [all, kept, count] = [0, 0, 0];
    for (let span = waits.firstSpan[wait]; span < waits.firstSpan[wait + 1]; span++) {
      const part = profile.partOfSpan(span, from, to);
      all += spans.weight[span];
      kept += part * spans.weight[span];
      count += (spans.count[span] > 1 || spans.longest[span] < 0 ? part : Math.ceil(part)) * spans.count[span];
    }
    const [first, end] = [waits.firstSample[wait], waits.firstSample[wait + 1]];
    const part = all > 0 ? kept / all : 0;
    let shares = [...weights.subarray(first, end)];
    const due = part * shares.reduce((sum, share) => sum + share, 0);
    if (shares.length > 1 && part > 0 && part < 1) {
      const parts = shares.map((_, at) => this.presence(profile.samples.cause[first + at], wait) ?? part);
      shares = fitted(shares, parts, due);
    }
    const sum = shares.reduce((sum, share) => sum + share, 0) || 1;
    shares.forEach((share, at) => {
      weights[first + at] = (due * share) / sum;
      counts[first + at] = (count * share) / sum;
    });
  }

  /** Of what a cause did during a wait's spans, the part within the range. @param {number} cause @param {number} wait */
  presence(cause, wait) {
    const { spans, waits } = this.profile;
    const before = curveOf(this.profile, cause);
    let [all, kept] = [0, 0];
    for (let span = waits.firstSpan[wait]; before && span < waits.firstSpan[wait + 1]; span++) {
      const [start, end] = [spans.start[span], spans.start[span] + spans.length[span]];
      const density = spans.weight[span] / Math.max(1, end - start) / 1000;
      all += density * (before(end) - before(start));
      kept += density * Math.max(0, before(Math.min(end, this.to)) - before(Math.max(start, this.from)));
    }
    return all >= 1 ? Math.min(1, kept / all) : undefined;
  }
}

/** About these parts of the weights, so that they add up to `due`. @param {number[]} weights @param {number[]} parts @param {number} due */
function fitted(weights, parts, due) {
  const odds = parts.map((part) => (part + 1e-6) / (1 - part + 1e-6));
  const share = (/** @type {number} */ at, /** @type {number} */ factor) => weights[at] / (1 + 1 / (odds[at] * factor));
  let [low, high] = [1e-24, 1e24];
  for (let step = 0; step < 36; step++) {
    const middle = Math.sqrt(low * high);
    if (weights.reduce((sum, _, at) => sum + share(at, middle), 0) < due) low = middle;
    else high = middle;
  }
  return weights.map((_, at) => share(at, high));
}

/** @type {Map<number, number[]> | undefined} */ let waitsOfCauses;
/** @type {Map<number, (time: number) => number>} */ const curves = new Map();

/** How much of a cause's own weight lies before each time. @param {Profile} profile @param {number} cause */
function curveOf({ spans, waits }, cause) {
  waitsOfCauses ??= Map.groupBy(waits.asCause.keys(), (wait) => waits.asCause[wait]);
  const own = cause < 0 ? undefined : waitsOfCauses.get(cause);
  if (!own || curves.has(cause)) return curves.get(cause);
  const bends = [];
  for (const wait of own) {
    for (let span = waits.firstSpan[wait]; span < waits.firstSpan[wait + 1]; span++) {
      const length = Math.max(1, spans.length[span]);
      bends.push(
        [spans.start[span], spans.weight[span] / length],
        [spans.start[span] + length, -spans.weight[span] / length],
      );
    }
  }
  let corner = { time: 0, before: 0, slope: 0 };
  const corners = bends
    .sort((one, other) => one[0] - other[0])
    .map(([time, bend]) => {
      corner = { time, before: corner.before + corner.slope * (time - corner.time), slope: corner.slope + bend };
      return corner;
    });
  curves.set(cause, (time) => {
    let [low, high] = [0, corners.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (corners[middle].time <= time) low = middle + 1;
      else high = middle;
    }
    const last = corners[low - 1];
    return last ? last.before + last.slope * (time - last.time) : 0;
  });
  return curves.get(cause);
}
