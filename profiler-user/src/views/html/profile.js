// The profile, unpacked into columns, so that 200,000 samples cost no objects.

/**
 * What data.rs and times.rs write.
 * @typedef {object} Data
 * @property {string | null} unit
 * @property {boolean[]} view
 * @property {[name: string, rgb: number[]][]} tints
 * @property {[name: string, module: string, whole: string, fn: number, running: number, waiting: number, shade: number][]} frames
 * @property {number[]} nodes
 * @property {number[]} samples
 * @property {string[][]} rows
 * @property {number} duration
 * @property {[number, number][]} clock
 * @property {boolean} has_waits
 * @property {boolean} has_samples
 * @property {[name: string, pool: string, start: number, end: number][]} threads
 * @property {string[]} objects
 * @property {number[]} waits
 * @property {number[]} sample_causes
 * @property {number[]} causes
 * @property {string[]} doings
 * @property {number[]} spans
 * @property {[threads: [start: number, end: number, thread: number][], cells: string[]][]} stalls
 */

/** A sample's flags. Waiting for work is set aside unless there is nothing else. */
export const [STATE, SET_ASIDE, IDLE, CAUSE_IS_WAITING] = [3, 4, 8, 16];
export const [RUNNING, RUNNABLE, BLOCKED] = [0, 1, 2];

/** @param {number[]} rows @param {number} width */
function columns(rows, width) {
  const all = Array.from({ length: width }, () => new Float64Array(rows.length / width));
  for (let at = 0; at < rows.length; at++) all[at % width][Math.floor(at / width)] = rows[at];
  return all;
}

/** Where each of these lengths starts, and where the last ends. @param {Float64Array} lengths */
function offsets(lengths) {
  const starts = new Int32Array(lengths.length + 1);
  for (let at = 0; at < lengths.length; at++) starts[at + 1] = starts[at] + lengths[at];
  return starts;
}

/** @param {Float64Array} column */
const numbers = (column) => new Int32Array(column);
/** Those that the data has one higher, with 0 for none. @param {Float64Array} column */
const references = (column) => numbers(column).map((number) => number - 1);

export class Profile {
  /** @param {Data} data */
  constructor(data) {
    this.data = data;
    this.functionOf = Int32Array.from(data.frames, (frame) => frame[3]);
    const [steps, frames] = columns(data.nodes, 2);
    /** A tree of frames. Node 0 is the empty path. */
    this.nodes = { parent: numbers(steps).map((step, node) => node - step), frame: numbers(frames) };

    const [sizes, spanCounts, thread, object, waker, asCause] = columns(data.waits, 6);
    /** A wait is one stack in one state, whose samples differ only in their causes. */
    this.waits = {
      firstSample: offsets(sizes),
      firstSpan: offsets(spanCounts),
      thread: numbers(thread),
      object: references(object),
      waker: references(waker),
      asCause: references(asCause),
    };

    const [process, owner, stack, wakerPath, causePath, flags, weight, count, site, row] = columns(data.samples, 10);
    this.samples = {
      process: numbers(process),
      thread: numbers(owner),
      stack: numbers(stack),
      wakerPath: numbers(wakerPath),
      causePath: numbers(causePath),
      flags: numbers(flags),
      weight,
      count,
      site: references(site),
      row: references(row),
      wait: new Int32Array(weight.length),
      cause: new Int32Array(weight.length).fill(-1),
    };
    for (let sample = 0, at = 0; sample < weight.length; sample++) {
      if (causePath[sample] !== 0) this.samples.cause[sample] = data.sample_causes[at++];
    }
    const [causeThread, doing] = columns(data.causes, 2);
    this.causes = { thread: numbers(causeThread), doing: numbers(doing) };

    const [start, length, spanWeight, spanCount, longest] = columns(data.spans, 5);
    this.spans = { start, length, weight: spanWeight, count: spanCount, longest, wait: new Int32Array(start.length) };
    const { firstSample, firstSpan } = this.waits;
    for (let wait = 0; wait < sizes.length; wait++) {
      this.samples.wait.fill(wait, firstSample[wait], firstSample[wait + 1]);
      this.spans.wait.fill(wait, firstSpan[wait], firstSpan[wait + 1]);
      for (let span = firstSpan[wait] + 1; span < firstSpan[wait + 1]; span++) start[span] += start[span - 1];
    }
  }

  /** @param {number} span */
  flagsOfSpan(span) {
    return this.samples.flags[this.waits.firstSample[this.spans.wait[span]]];
  }

  /** The part of a span that falls in that time. @param {number} span @param {number} from @param {number} to */
  partOfSpan(span, from, to) {
    const start = this.spans.start[span];
    const length = this.spans.length[span];
    if (length === 0) return from <= start && start < to ? 1 : 0;
    return Math.max(0, Math.min(start + length, to) - Math.max(start, from)) / length;
  }

  /** Innermost first. @param {number} node */
  framesOf(node) {
    const frames = [];
    for (let at = node; at !== 0; at = this.nodes.parent[at]) frames.push(this.nodes.frame[at]);
    return frames;
  }

  /** By node: whether it, or any before it on its path, is one of these frames. @param {(frame: number) => boolean} isWanted */
  nodesUnder(isWanted) {
    const { parent, frame } = this.nodes;
    const wanted = Uint8Array.from(this.functionOf, (_, id) => Number(isWanted(id)));
    const under = new Uint8Array(parent.length);
    for (let node = 1; node < under.length; node++) under[node] = under[parent[node]] | wanted[frame[node]];
    return under;
  }
}
