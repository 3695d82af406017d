// What a search finds, in the HTML report and in the SVG alike.

/**
 * @typedef {[name: string, module: string, whole: string, ...rest: unknown[]]} Named
 * @typedef {{frames: boolean[], rows: boolean[]}} Found
 */

/** The shares, counts and times with which a row of a table begins. */
const FIGURES = /^(?:(?:[<+≥] ?)?[\d.]+(?:%|[kMG]| (?:[num]?s))?\s+|-\s+)+/;
/** As a regular expression, a mark such as `[disk]` would match nearly everything. */
const ENDS_IN_MARK = /(?:^| )\[[a-z][\w ]+\]$/;

/** Whether `text` begins with all of `name`, which the summary may have shortened. @param {string} text @param {string} name */
function beginsWith(text, name) {
  const [head, tail] = text.split(/\s{2,}|\t/)[0].split("…");
  if (tail !== undefined && head !== "" && name.startsWith(head) && name.endsWith(tail)) return true;
  return name !== "" && text.startsWith(name) && /^(?:$|\s)/.test(text.slice(name.length));
}

/** Of the entries that a pasted row may mean, those with the longest name. @param {string} text @param {string[][]} entries */
function meant(text, entries) {
  const lengths = entries.map((names) =>
    Math.max(0, ...names.map((name) => (beginsWith(text, name) ? name.length : 0))),
  );
  const longest = lengths.reduce((one, other) => Math.max(one, other), 0);
  return longest > 0 ? lengths.map((length) => length === longest) : null;
}

/** @param {string} text @param {Named[]} frames @returns {(name: string) => boolean} */
function pattern(text, frames) {
  const ignoresCase = text === text.toLowerCase();
  /** @param {string} name */
  const contains = (name) => (ignoresCase ? name.toLowerCase() : name).includes(text);
  if (ENDS_IN_MARK.test(text) || frames.some(([name, , whole]) => contains(name) || contains(whole))) return contains;
  try {
    const expression = new RegExp(text, ignoresCase ? "i" : "");
    return (name) => name !== "" && expression.test(name);
  } catch {
    return contains;
  }
}

/**
 * The first of these that finds anything: a frame's whole name, a row of a table, a part of a name, a regular expression.
 * @param {string} query @param {Named[]} frames @param {string[][]} rows The labels of each row of waits or calls.
 * @returns {Found}
 */
export function find(query, frames, rows) {
  const text = query.trim();
  if (text === "") return { frames: [], rows: [] };
  // A function goes before a process of the same name.
  for (const needsModule of [true, false]) {
    const named = frames.map(([name, module, whole]) => (name === text || whole === text) && !(needsModule && !module));
    if (named.includes(true)) return { frames: named, rows: [] };
  }

  const rest = text.replace(FIGURES, "");
  const isRow = rest !== text || /\s{2,}|\t|…/.test(text) || rows.some((labels) => labels.includes(text));
  const cells = rest.split(/\s+/);
  const named = isRow
    ? meant(
        rest,
        frames.map(([name]) => [name]),
      )
    : null;
  const inModule = named?.map((isNamed, id) => isNamed && frames[id][1] !== "" && cells.includes(frames[id][1], 1));
  const row = isRow ? meant(rest, rows) : null;
  if (row && (!inModule?.includes(true) || rest.includes(" ["))) return { frames: [], rows: row };
  if (named) return { frames: inModule?.includes(true) ? inModule : named, rows: [] };

  // A stall's line has its place in the middle.
  const running = text.match(/running in (.+?)(?: under |\s{2,}|\t|$)/)?.[1];
  const place = running ?? rows.find(([label]) => label.endsWith("]") && text.includes(` ${label}`))?.[0];
  if (place) return find(place, frames, rows);

  const matches = pattern(text, frames);
  return { frames: frames.map(([name, , whole]) => matches(name) || matches(whole)), rows: [] };
}
