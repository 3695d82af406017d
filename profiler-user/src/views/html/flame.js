// Draws a flame graph on a canvas that is only as tall as what is in sight.

/**
 * @import { Found } from "../search.js"
 * @import { Bar } from "./bars.js"
 * @import { Data } from "./profile.js"
 * @typedef {{left: number, width: number, bar: Bar, found?: number}} Cell A drawn rectangle, with the part of it that is found.
 */

const ROW = 18;
const THINNEST = 1.5;
/** Thin frames are merged in groups of at most this many, or of this width, so that each opens to more detail. */
const [GROUP_FRAMES, GROUP_WIDTH] = [100, 120];
const MERGED = [176, 176, 176];
const FOUND = "rgb(236 80 236)";

export class Flame {
  /** @param {HTMLCanvasElement} canvas @param {HTMLElement} viewport @param {Data} data @param {Bar} root */
  constructor(canvas, viewport, data, root) {
    this.canvas = canvas;
    this.viewport = viewport;
    this.data = data;
    this.zoomed = this.selected = root;
    /** @type {Found} */ this.found = { frames: [], rows: [] };
    this.foundDepths = root.paths.depthsOf(this.found);
    /** @type {Cell[][]} */ this.rows = [];
    /** Those that are drawn. @type {Set<number>} */ this.tints = new Set();
  }

  /** @param {Bar} zoomed @param {Found} found */
  show(zoomed, found) {
    if (found !== this.found || zoomed.paths !== this.zoomed.paths) this.foundDepths = zoomed.paths.depthsOf(found);
    const hasMoved = zoomed.route.join() !== this.zoomed.route.join();
    if (hasMoved || zoomed.paths !== this.selected.paths) this.selected = zoomed;
    [this.zoomed, this.found] = [zoomed, found];
    this.layOut();
    // Far from the zoomed bar there may be nothing to see.
    if (hasMoved) this.viewport.scrollTop = (zoomed.depth - 4) * ROW;
    this.draw();
  }

  layOut() {
    const { zoomed } = this;
    const width = this.canvas.clientWidth;
    const scale = width / (zoomed.weight || 1);
    [this.rows, this.tints] = [[], new Set()];
    /** @type {Bar[]} */ const pending = [];
    /** @param {Bar} bar */
    const place = (bar, left = (bar.start - zoomed.start) * scale, across = bar.weight * scale) => {
      this.rows[bar.depth] ??= [];
      this.rows[bar.depth].push({ left, width: across, bar });
      if (bar.frame >= 0) this.tints.add(this.tint(bar));
    };
    /** @param {Bar} parent @param {number[]} range */
    const placeChildren = (parent, [first, end]) => {
      const children = parent.children();
      let at = first;
      for (; at < end && (children[at].weight * scale >= THINNEST || end - first === 1); at++)
        pending.push(children[at]);
      while (at < end) {
        const start = at++;
        while (
          at < end &&
          (at - start < GROUP_FRAMES || (children[at].start - children[start].start) * scale < GROUP_WIDTH)
        )
          at++;
        place(at - start === 1 ? children[start] : parent.merge(start, at));
      }
    };
    for (let bar = zoomed.parent; bar; bar = bar.parent) place(bar, 0, width);
    if (zoomed.parent && zoomed.merged) placeChildren(zoomed.parent, zoomed.merged);
    else pending.push(zoomed);
    for (let bar = pending.pop(); bar; bar = pending.pop()) {
      place(bar);
      placeChildren(bar, [0, bar.children().length]);
    }
    /** @type {HTMLElement} */ (this.canvas.parentElement).style.height = `${this.rows.length * ROW}px`;
  }

  /** @param {Bar} bar */
  tint(bar) {
    return this.data.frames[bar.frame][bar.waiting > bar.weight / 2 ? 5 : 4];
  }

  /** @param {Bar} bar */
  name(bar) {
    if (bar.merged) return `[${bar.merged[1] - bar.merged[0]} thin frames]`;
    return bar.parent ? this.data.frames[bar.frame][0] : "all";
  }

  /** Those above the zoom are paler, which keeps their text legible on any ground. @param {Bar} bar */
  colour(bar) {
    const [base, shade] =
      bar.frame < 0 ? [MERGED, 0] : [this.data.tints[this.tint(bar)][1], this.data.frames[bar.frame][6]];
    const paleness = bar.depth < this.zoomed.depth ? 0.55 : 0;
    return `rgb(${base.map((channel) => (channel + shade) * (1 - paleness) + 255 * paleness).join(" ")})`;
  }

  /** What is found in a bar itself; and in one whose children are not drawn, also below it. @param {Cell} cell */
  foundPart({ bar, width }) {
    if (this.found.frames[bar.frame]) return 1;
    const hidesMore = bar.merged !== null || width < THINNEST;
    if (!bar.parent || !(hidesMore ? this.found.frames.length + this.found.rows.length : this.found.rows.length))
      return 0;
    const { weights } = bar.paths.selection;
    const { last } = this.foundDepths;
    const isFound = (/** @type {number} */ depth) => depth === bar.depth || (hidesMore && depth > bar.depth);
    return bar.samples.reduce((sum, sample) => sum + (isFound(last[sample]) ? weights[sample] : 0), 0) / bar.weight;
  }

  draw() {
    const { canvas, viewport } = this;
    const height = Math.min(this.rows.length * ROW, viewport.clientHeight);
    canvas.style.height = `${height}px`;
    [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, height * devicePixelRatio];
    const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = '12px ui-monospace, "DejaVu Sans Mono", monospace';
    pen.strokeStyle = getComputedStyle(canvas).color;
    pen.lineWidth = 2;
    const letter = pen.measureText("m").width;
    const first = Math.floor(viewport.scrollTop / ROW);
    this.rows.slice(first, first + height / ROW + 2).forEach((row, index) => {
      const top = (first + index) * ROW - viewport.scrollTop;
      for (const { left, width, bar } of row) {
        pen.fillStyle = this.colour(bar);
        pen.fillRect(left, top, width > 3 ? width - 1 : width, ROW - 1);
      }
      // What is found goes on top, and is never too thin to see.
      for (const cell of row) {
        const { left, width, bar } = cell;
        cell.found ??= this.foundPart(cell);
        pen.fillStyle = FOUND;
        if (cell.found > 0) pen.fillRect(left, top, Math.max(2, cell.found * width - 1), ROW - 1);
        if (bar === this.selected && bar.parent) pen.strokeRect(left + 1, top + 1, Math.max(width - 3, 1), ROW - 3);
        const [name, room] = [this.name(bar), Math.floor((width - 6) / letter)];
        pen.fillStyle = "#111";
        if (room >= 3)
          pen.fillText(name.length > room ? `${name.slice(0, room - 1)}…` : name, left + 3, top + 13, width - 6);
      }
    });
  }

  /** @param {MouseEvent} event */
  barAt(event) {
    const box = this.canvas.getBoundingClientRect();
    const x = event.clientX - box.left;
    const row = this.rows[Math.floor((event.clientY - box.top + this.viewport.scrollTop) / ROW)];
    return row?.find(({ left, width }) => left <= x && x < left + width)?.bar;
  }

  /** @param {Bar} bar */
  isDrawn(bar) {
    return this.rows[bar.depth]?.some((cell) => cell.bar === bar) ?? false;
  }

  /** The bar that an arrow key leads to from the selected one. @param {string} key */
  neighbour(key) {
    const bar = this.selected;
    const siblings = bar.parent?.children() ?? [bar];
    const [first, end] = bar.merged ?? [siblings.indexOf(bar), siblings.indexOf(bar) + 1];
    /** @type {Record<string, Bar | null | undefined>} */
    const moves = {
      ArrowUp: bar.parent,
      ArrowDown: bar.merged ? siblings[first] : bar.children()[0],
      ArrowLeft: siblings[first - 1],
      ArrowRight: siblings[end],
    };
    return Object.hasOwn(moves, key) ? (moves[key] ?? bar) : undefined;
  }

  /** The bars that a search finds and that lie below no other, the widest first, as the frames that lead to each. */
  matches() {
    const { paths } = this.zoomed;
    /** @type {Map<string, {frames: number[], weight: number}>} */ const matches = new Map();
    for (const sample of paths.order.filter((sample) => this.foundDepths.first[sample] > 0)) {
      const frames = paths.framesTo(sample, this.foundDepths.first[sample]);
      const match = matches.get(frames.join()) ?? { frames, weight: 0 };
      match.weight += paths.selection.weights[sample];
      matches.set(frames.join(), match);
    }
    const sorted = [...matches].sort((one, other) => other[1].weight - one[1].weight || (one[0] < other[0] ? -1 : 1));
    return sorted.map(([, { frames }]) => frames);
  }

  /** @param {Bar} bar */
  select(bar) {
    this.selected = bar;
    const { viewport } = this;
    const top = bar.depth * ROW;
    viewport.scrollTop = Math.min(top, Math.max(viewport.scrollTop, top + 3 * ROW - viewport.clientHeight));
    this.draw();
  }
}
