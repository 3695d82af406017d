// What the tables show, added up over some of a selection's samples.

import { BLOCKED, IDLE, RUNNING, STATE } from "./profile.js";
import { remembered } from "./state.js";

/**
 * @import { Found } from "../search.js"
 * @import { Profile } from "./profile.js"
 * @import { Selection } from "./selection.js"
 * @typedef {{fn: number, self: number, total: number}} FunctionTotal
 * @typedef {{row: number, weight: number, count: number, p99?: number, max?: number, on: [number, number][]}} RowTotal
 */

/** @param {Map<number, number>} sums @param {number} key @param {number} weight */
const addTo = (sums, key, weight) => sums.set(key, (sums.get(key) ?? 0) + weight);
/** @param {Map<number, number>} sums */
const heaviestFirst = (sums) => [...sums].sort((one, other) => other[1] - one[1]);

const nodesUnderFunction = remembered((/** @type {Profile} */ profile, /** @type {number} */ fn) =>
  profile.nodesUnder((frame) => profile.functionOf[frame] === fn),
);
/** One for each node. Fresh memory costs more than the sums do, so its user leaves it as it was. */
const zerosFor = remembered((/** @type {Profile} */ profile) => new Float64Array(profile.nodes.parent.length));
const outermostOnce = remembered(outermostNodes);

/** By node: whether it is the first of its function on its path. @param {Profile} profile */
function outermostNodes({ nodes: { parent, frame }, functionOf }) {
  const [firstChild, sibling] = [new Int32Array(parent.length), new Int32Array(parent.length)];
  for (let node = parent.length - 1; node > 0; node--) {
    sibling[node] = firstChild[parent[node]];
    firstChild[parent[node]] = node;
  }
  const [first, onPath] = [new Uint8Array(parent.length), new Int32Array(functionOf.length + 1)];
  for (let node = firstChild[0]; node !== 0; ) {
    first[node] = Number(onPath[functionOf[frame[node]] + 1]++ === 0);
    let next = firstChild[node];
    for (; next === 0 && node !== 0; node = parent[node]) {
      onPath[functionOf[frame[node]] + 1]--;
      next = sibling[node];
    }
    node = next;
  }
  return first;
}

/**
 * A sample counts once towards a total, however often the function is on its stack.
 * @param {Selection} selection @param {Int32Array} scope @returns {FunctionTotal[]}
 */
export function functionTotals({ profile, weights }, scope) {
  const { samples, nodes, functionOf } = profile;
  const outermost = outermostOnce(profile);
  const [self, total] = [new Float64Array(functionOf.length), new Float64Array(functionOf.length)];
  const below = zerosFor(profile);
  let lastNode = 0;
  for (const sample of scope) {
    below[samples.stack[sample]] += weights[sample];
    lastNode = Math.max(lastNode, samples.stack[sample], samples.process[sample]);
    // The first frame of another tool's stack counts as a function.
    below[samples.process[sample]] += weights[sample];
    let owner = samples.site[sample];
    for (let node = samples.stack[sample]; owner < 0 && node !== 0; node = nodes.parent[node]) {
      owner = functionOf[nodes.frame[node]];
    }
    if (owner < 0 && samples.process[sample]) owner = functionOf[nodes.frame[samples.process[sample]]];
    if (owner >= 0) self[owner] += weights[sample];
  }
  for (let node = lastNode; node > 0; node--) {
    if (below[node] === 0) continue;
    below[nodes.parent[node]] += below[node];
    const fn = functionOf[nodes.frame[node]];
    if (fn >= 0 && outermost[node]) total[fn] += below[node];
    below[node] = 0;
  }
  const totals = [];
  for (let fn = 0; fn < total.length; fn++) if (total[fn] > 0) totals.push({ fn, self: self[fn], total: total[fn] });
  return totals;
}

/**
 * All that call a function and all that it calls, the heaviest first. A sample counts once for each.
 * @param {Selection} selection @param {Int32Array} scope @param {number} fn
 */
export function relatives({ profile, weights }, scope, fn) {
  const { samples, nodes, functionOf } = profile;
  const under = nodesUnderFunction(profile, fn);
  const [{ parent, frame }, size] = [nodes, functionOf.length];
  /** The callers, and then the callees; each with the last sample that counted for it. */
  const [sums, last] = [new Float64Array(2 * size), new Int32Array(2 * size).fill(-1)];
  /** @param {number} place @param {number} sample */
  const count = (place, sample) => {
    if (last[place] !== sample) sums[place] += weights[sample];
    last[place] = sample;
  };
  for (const sample of scope) {
    const process = samples.process[sample];
    if (!under[samples.stack[sample]] && !under[process]) continue;
    let callee = -1;
    for (
      let node = samples.stack[sample] || process;
      node !== 0;
      node = parent[node] || (node === process ? 0 : process)
    ) {
      const caller = functionOf[frame[node]];
      if (caller < 0) continue;
      if (callee === fn) count(caller, sample);
      if (caller === fn && callee >= 0) count(size + callee, sample);
      callee = caller;
      if ((under[node] | under[process]) === 0) break;
    }
  }
  return [sums.subarray(0, size), sums.subarray(size)].map((side) => {
    const others = [...side.keys()].filter((other) => side[other] > 0);
    return heaviestFirst(new Map(others.map((other) => [other, side[other]])));
  });
}

/** Gives whether a search finds a sample: in its own stack, or also in this path of a waker or a cause. @param {Profile} profile @param {Found} found */
export function finder(profile, found) {
  const { process, thread, stack, row } = profile.samples;
  const under = profile.nodesUnder((frame) => found.frames[frame] === true);
  /** @param {number} sample @param {number} link */
  return (sample, link) =>
    (under[stack[sample]] | under[process[sample]] | under[thread[sample]] | under[link]) === 1 ||
    found.rows[row[sample]] === true;
}

/** The rows of waits or of calls, the heaviest first. @param {Selection} selection @param {Int32Array} scope */
export function rowTotals(selection, scope) {
  const { profile, weights, counts } = selection;
  const { samples, waits } = profile;
  /** @type {Map<number, {weight: number, count: number, on: Map<number, number>, waits: Set<number>}>} */
  const rows = new Map();
  for (const sample of scope) {
    const [row, wait] = [samples.row[sample], samples.wait[sample]];
    if (row < 0) continue;
    const sums = rows.get(row) ?? { weight: 0, count: 0, on: new Map(), waits: new Set() };
    rows.set(row, sums);
    sums.weight += weights[sample];
    if ((samples.flags[sample] & STATE) === RUNNING) continue;
    sums.count += counts[sample];
    sums.waits.add(wait);
    if (waits.object[wait] >= 0) addTo(sums.on, waits.object[wait], weights[sample]);
  }
  /** @type {RowTotal[]} */
  const totals = [...rows].map(([row, { weight, count, on, waits }]) => {
    return { row, weight, count: Math.round(count), on: heaviestFirst(on), ...longestWaits(selection, waits) };
  });
  return totals.sort((one, other) => other.weight - one.weight);
}

/**
 * What the threads that were waited for did meanwhile, and which those were; the heaviest first.
 * @param {Selection} selection @param {Iterable<number>} scope
 */
export function causeTotals({ profile: { samples, causes }, weights }, scope) {
  /** @type {Map<number, number>[]} */ const [doings, threads] = [new Map(), new Map()];
  let weight = 0;
  for (const sample of scope) {
    const cause = samples.cause[sample];
    if (cause < 0 || (samples.flags[sample] & (STATE | IDLE)) !== BLOCKED) continue;
    weight += weights[sample];
    addTo(doings, causes.doing[cause], weights[sample]);
    addTo(threads, causes.thread[cause], weights[sample]);
  }
  return { weight, doings: heaviestFirst(doings), threads: heaviestFirst(threads) };
}

/** The p99 is known only where no spans are merged. @param {Selection} selection @param {Set<number>} wanted */
function longestWaits({ profile, from, to }, wanted) {
  const { spans, waits } = profile;
  /** @type {Map<number, number>} */ const counts = new Map();
  let [isMerged, all] = [false, 0];
  for (const wait of wanted) {
    for (let span = waits.firstSpan[wait]; span < waits.firstSpan[wait + 1]; span++) {
      const [part, longest] = [profile.partOfSpan(span, from, to), Math.abs(spans.longest[span])];
      if (part === 0 || spans.count[span] === 0) continue;
      isMerged ||= spans.longest[span] < 0;
      all += spans.count[span];
      addTo(counts, part < 1 ? Math.min(longest, 1000 * part * spans.length[span]) : longest, spans.count[span]);
    }
  }
  const lengths = Float64Array.from(counts.keys()).sort().reverse();
  let longer = 0;
  const p99 = lengths.find((length) => {
    longer += counts.get(length) ?? 0;
    return longer > all / 100;
  });
  return { p99: isMerged ? undefined : p99, max: lengths.at(0) };
}

/**
 * For each thread in the scope: its weight there, and all of its time in the range by state.
 * @param {Selection} selection @param {Int32Array} scope
 */
export function threadTotals({ profile, weights, from, to }, scope) {
  const { samples, waits, data } = profile;
  /** @type {Map<number, number>} */ const inScope = new Map();
  for (const sample of scope) addTo(inScope, waits.thread[samples.wait[sample]], weights[sample]);
  const times = data.threads.map(() => [0, 0, 0, 0]);
  weights.forEach((weight, sample) => {
    times[waits.thread[samples.wait[sample]]][samples.flags[sample] & STATE] += weight;
  });
  return heaviestFirst(inScope).map(([thread, weight]) => {
    const [[, , start, end], [sampled, runnable, blocked]] = [data.threads[thread], times[thread]];
    const rest = 1000 * (Math.min(end, to) - Math.max(start, from)) - runnable - blocked;
    return { thread, weight, times: [data.duration > 0 ? Math.max(0, rest) : sampled, runnable, blocked] };
  });
}
