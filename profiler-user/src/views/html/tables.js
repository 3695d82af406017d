// The tables that follow what the reader has picked. Those of the whole profile are in the page already.

import { amount, button, duration, element, fill, make, share, tableRow } from "./dom.js";
import { RUNNING, STATE } from "./profile.js";
import { causeTotals, relatives, rowTotals, threadTotals } from "./totals.js";

/**
 * @import { Found } from "../search.js"
 * @import { Selection } from "./selection.js"
 * @import { FunctionTotal } from "./totals.js"
 * @typedef {{selection: Selection, samples: Int32Array, total: number, functions: FunctionTotal[]}} Scope What the tables are of.
 */

const LISTED = 200;
const IN_SUMMARY = 5;

/** The heaviest so many, without sorting all. @param {FunctionTotal[]} functions @param {"self" | "total"} order @param {number} most */
function foremost(functions, order, most) {
  const least =
    Float64Array.from(functions, (each) => each[order])
      .sort()
      .at(-most) ?? 0;
  const heavy = functions.filter((each) => each[order] >= least);
  return heavy.sort((one, other) => other[order] - one[order] || other.total - one.total).slice(0, most);
}

/**
 * Gives the functions that it lists.
 * @param {Scope} scope @param {Found} found @param {string} order @param {string} pressed @param {(fn: number) => void} choose
 */
export function showFunctions({ selection, functions, total }, found, order, pressed, choose) {
  const { data, functionOf } = selection.profile;
  const isFound = new Uint8Array(functionOf.length);
  found.frames.forEach((is, frame) => {
    if (is) isFound[functionOf[frame]] = 1;
  });
  const wanted = found.frames.length === 0 ? functions : functions.filter(({ fn }) => isFound[fn]);
  const listed = foremost(wanted, order === "total" ? order : "self", LISTED);
  const rows = listed.map(({ fn, self, total: below }) => {
    const name = button(data.frames[fn][0], () => choose(fn), `${fn}` === pressed);
    return tableRow(2, share(self, total), share(below, total), name, data.frames[fn][1]);
  });
  fill("function-rows", rows);
  element("unlisted").textContent =
    wanted.length > LISTED ? `${wanted.length - LISTED} more: search to find them.` : "";
  for (const key of ["self", "total"]) element(`by-${key}`).ariaPressed = String(key === order);
  return listed;
}

/** @param {Scope} scope @param {number} fn -1 for none. @param {(fn: number) => void} choose */
export function showRelatives({ selection, samples, total }, fn, choose) {
  const { frames } = selection.profile.data;
  element("chosen").textContent = frames[fn]?.[0] ?? "No function";
  (fn < 0 ? [[], []] : relatives(selection, samples, fn)).forEach((side, index) => {
    const rows = side.slice(0, LISTED).map(([other, weight]) =>
      tableRow(
        1,
        share(weight, total),
        button(frames[other][0], () => choose(other)),
      ),
    );
    if (side.length > LISTED) rows.push(tableRow(1, "", `${side.length - LISTED} more`));
    fill(["callers", "callees"][index], rows);
  });
}

/** The summary, and the tables of waits or calls and of threads. @param {Scope} scope @param {string} title */
export function showPart({ selection, samples, total, functions }, title) {
  const { data, samples: all } = selection.profile;
  const isRunning = (/** @type {number} */ sample) => (all.flags[sample] & STATE) === RUNNING;
  const cpus = selection.weightOf(samples.filter(isRunning)) / 1000 / (selection.to - selection.from);
  const inUse = data.unit === null && cpus >= 0.05 && data.duration > 0 ? `, with ${cpus.toFixed(2)} CPUs in use` : "";
  element("part-title").textContent = `${title}: ${amount(total, data.unit)}${inUse}.`;

  const waits = rowTotals(selection, samples).slice(0, LISTED);
  const waitRows = () =>
    waits.map(({ row, weight, count, p99, max, on }) => {
      const lengths = [weight / count, p99, max].map((length) => (length === undefined ? "-" : duration(length)));
      const figures = count > 0 ? [count.toLocaleString("en"), ...lengths] : ["", "", "", ""];
      const objects = on.slice(0, 2).filter(([, part]) => part >= weight / 5);
      const names = objects.map(([object, part]) => `${data.objects[object]} ${Math.round((100 * part) / weight)}%`);
      return tableRow(6, share(weight, total), duration(weight), ...figures, data.rows[row][0], names.join(", "));
    });
  element("part-waits").replaceChildren(...waitRows().slice(0, IN_SUMMARY));
  element("wait-rows").replaceChildren(...waitRows());
  const causes = causeTotals(selection, samples);
  const [culprit, itsPart] = causes.threads[0] ?? [-1, 0];
  const mostly = culprit >= 0 && itsPart > causes.weight / 2 ? `, mostly ${data.threads[culprit][0]}` : "";
  const doings = causes.doings.slice(0, 3).filter(([, part]) => part >= causes.weight / 100);
  const meanwhile = doings.map(([doing, part]) => `${data.doings[doing]} ${share(part, causes.weight)}`).join(", ");
  element("part-causes").textContent =
    causes.weight > 0
      ? `${share(causes.weight, total)} is spent waiting for other threads${mostly}, which meanwhile were: ${meanwhile}`
      : "";
  const hottest = foremost(functions, "self", IN_SUMMARY).filter(({ self }) => self > 0);
  const names = hottest.map(({ fn, self }) => `${data.frames[fn][0]} ${share(self, total)}`);
  element("part-functions").textContent = names.length > 0 ? `By their own time: ${names.join(", ")}` : "";

  const threads = threadTotals(selection, samples).slice(0, LISTED);
  const threadRows = threads.map(({ thread, weight, times }) => {
    const elapsed = times[0] + times[1] + times[2];
    const split = data.has_waits ? [...times.map((time) => share(time, elapsed)), duration(elapsed)] : ["", "", "", ""];
    const row = tableRow(6, share(weight, total), amount(weight, data.unit), ...split, data.threads[thread][0]);
    const parts = ["running", "runnable", "blocked"].map((state, at) => {
      const part = make("i", state);
      part.style.width = share(times[at], elapsed);
      return part;
    });
    if (data.has_waits) row.append(make("td", "bar", ...parts));
    return row;
  });
  element("thread-rows").replaceChildren(...threadRows);
}
