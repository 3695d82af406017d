// Draws what some threads did over time: a column for each pixel, as high as they were busy.

import { IDLE, RUNNING, STATE } from "./profile.js";

/** @import { Profile } from "./profile.js" */

/** By state, as in the legend. */
const STATE_CLASSES = ["running", "runnable", "blocked", "call"];

/** @param {string} className */
const colourOf = (className) =>
  getComputedStyle(/** @type {Element} */ (document.querySelector(`#states .${className}`))).backgroundColor;

export class Tracks {
  /** @param {Profile} profile */
  constructor(profile) {
    this.profile = profile;
    const { spans, waits, data } = profile;
    /** By thread. @type {number[][]} */ this.spans = data.threads.map(() => []);
    /** By thread: all of its weight that is not waiting for work. */ this.work = data.threads.map(() => 0);
    spans.wait.forEach((wait, span) => {
      this.spans[waits.thread[wait]].push(span);
      if (!(profile.flagsOfSpan(span) & IDLE)) this.work[waits.thread[wait]] += spans.weight[span];
    });
  }

  /**
   * For each state, then for waiting for work, then for being there at all: how many threads were, in each column.
   * @param {number[]} threads @param {number[]} range @param {number} width
   */
  levels(threads, [from, to], width) {
    const { spans, data } = this.profile;
    const levels = Array.from({ length: 6 }, () => new Float64Array(width));
    const column = (to - from) / width;
    /** @param {Float64Array} level @param {number} start @param {number} length @param {number} weight */
    const spread = (level, start, length, weight) => {
      const [left, right] = [(start - from) / column, (start + length - from) / column];
      for (let x = Math.max(0, Math.floor(left)); x < Math.min(width, right); x++) {
        level[x] += ((Math.min(x + 1, right) - Math.max(x, left)) / (right - left)) * (weight / 1000 / column);
      }
    };
    for (const thread of threads) {
      const [, , start, end] = data.threads[thread];
      spread(levels[5], start, end - start, 1000 * (end - start));
      for (const span of this.spans[thread]) {
        const flags = this.profile.flagsOfSpan(span);
        // A CPU sample stands for the time around it.
        const length = spans.length[span] || (data.unit === null ? Math.max(spans.weight[span] / 1000, 1) : 1);
        const lead = spans.length[span] ? 0 : length / 2;
        spread(levels[flags & IDLE ? 4 : flags & STATE], spans.start[span] - lead, length, spans.weight[span]);
      }
    }
    if (data.has_waits && (!data.has_samples || threads.length === 1)) {
      const rest = (/** @type {number} */ x) => levels[5][x] - levels[1][x] - levels[2][x] - levels[4][x];
      levels[RUNNING] = levels[RUNNING].map((_, x) => Math.max(0, rest(x)));
    }
    return levels;
  }

  /**
   * Gives how many threads a full column stands for.
   * @param {HTMLCanvasElement} canvas @param {number[]} threads @param {number[]} range @param {number} states How many are drawn.
   */
  draw(canvas, threads, range, states) {
    const { data } = this.profile;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    [canvas.width, canvas.height] = [width, height];
    const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    const levels = this.levels(threads, range, width);
    const busy = levels[0].map((_, x) => levels.slice(0, states).reduce((sum, level) => sum + level[x], 0)).sort();
    // The few highest columns are so by chance.
    const peak = busy[Math.floor(0.98 * (width - 1))] ?? 0;
    const full = data.unit === null ? Math.max(1, Math.min(threads.length, Math.round(peak))) : (busy.at(-1) ?? 1);
    const filled = new Float64Array(width);
    pen.fillStyle = colourOf("idle");
    for (let x = 0; x < width; x++) if (states > 1 && levels[4][x] > 0) pen.fillRect(x, 0, 1, height);
    levels.slice(0, states).forEach((level, state) => {
      pen.fillStyle = colourOf(STATE_CLASSES[state]);
      level.forEach((threads, x) => {
        filled[x] += (height * threads) / full;
        pen.fillRect(x, height - filled[x], 1, (height * threads) / full);
      });
    });
    pen.fillStyle = colourOf("stall");
    const [scale, wanted] = [width / (range[1] - range[0]), new Set(threads)];
    for (const [start, end, thread] of data.stalls.flatMap(([own]) => own)) {
      if (wanted.has(thread)) pen.fillRect((start - range[0]) * scale, 0, Math.max(2, (end - start) * scale), 4);
    }
    pen.fillStyle = colourOf("break");
    for (const [time] of data.clock.slice(1)) pen.fillRect(Math.round((time - range[0]) * scale) - 1, 0, 2, height);
    return full;
  }

  /**
   * The span to show for a click: a wait that hurts before one for work, and the longest. -1 if there is none.
   * @param {number[]} threads @param {number} from @param {number} to
   */
  spanAt(threads, from, to) {
    const { spans } = this.profile;
    let best = { span: -1, score: 0 };
    for (const span of threads.flatMap((thread) => this.spans[thread])) {
      const weight = this.profile.partOfSpan(span, from, to) * spans.weight[span];
      const score = this.profile.flagsOfSpan(span) & IDLE ? weight / 5 / threads.length : weight;
      if (score > best.score) best = { span, score };
    }
    return best.span;
  }
}
