// Ties the page together. The controls change only the state, and all that is shown follows from that:
//
//   state -> selection (range, threads) -> bars (view, gathering) -> zoom -> scope -> tables

import { find } from "../search.js";
import { Bar, linkOf, Paths } from "./bars.js";
import { amount, element, input, make, moment, share } from "./dom.js";
import { Flame } from "./flame.js";
import { Profile, SET_ASIDE } from "./profile.js";
import { Selection } from "./selection.js";
import { Address, remembered } from "./state.js";
import { showFunctions, showPart, showRelatives } from "./tables.js";
import { rangeOf, Timeline, threadsOf } from "./timeline.js";
import { finder, functionTotals } from "./totals.js";

/**
 * @import { Found } from "../search.js"
 * @import { Data } from "./profile.js"
 * @import { State } from "./state.js"
 * @import { Scope } from "./tables.js"
 */

const SWITCHES = /** @type {const} */ (["threads", "wakers", "causes", "reverse", "idle"]);
/** The switch that draws each thread apart shares its name with a section. @param {string} key */
const switchOf = (key) => input(key === "threads" ? "by-thread" : key);

/** @type {Data} */
const data = JSON.parse(element("data").textContent ?? "");
const profile = new Profile(data);
/** Then the graph is painted first, and the tables follow. */
const isLarge = profile.nodes.frame.length + 10 * profile.samples.stack.length > 200_000;
const canvas = /** @type {HTMLCanvasElement} */ (element("flame"));
const address = new Address(data.view, show);
const timeline = data.duration > 0 ? new Timeline(profile, address) : null;
/** @type {Flame} */ let flame;
/** @type {Bar} */ let root;

const select = remembered((/** @type {string} */ range, /** @type {string} */ track, /** @type {boolean} */ idle) => {
  const threads = threadsOf(profile, track);
  return new Selection(profile, rangeOf(range, data.duration), threads && new Set(threads), idle);
});
const search = remembered((/** @type {string} */ text) => find(text, data.frames, data.rows));
const findFunction = remembered((/** @type {number} */ fn) => ({
  frames: Array.from(profile.functionOf, (other) => other === fn),
  rows: [],
}));
const findSamples = remembered((/** @type {Found} */ found) => finder(profile, found));
const grow = remembered(
  (/** @type {Selection} */ selection, /** @type {Found | null} */ gathered, /** @type {boolean[]} */ ...switches) => {
    const [threads, wakers, causes, reverse] = switches;
    return new Bar(new Paths(selection, { threads, wakers, causes, reverse }, gathered), null, -1);
  },
);
const follow = remembered((/** @type {Bar} */ from, /** @type {string} */ zoom) =>
  from.follow(zoom ? zoom.split(".") : []),
);
/** @param {Selection} selection @param {Int32Array} samples @returns {Scope} */
const scopeOf = (selection, samples) => ({
  selection,
  samples,
  total: selection.weightOf(samples),
  functions: functionTotals(selection, samples),
});
const scopeOfSelection = remembered((/** @type {Selection} */ selection) => scopeOf(selection, selection.shown));
const scopeOfBar = remembered((/** @type {Bar} */ bar) => scopeOf(bar.paths.selection, bar.samples.toSorted()));
const showTimeline = remembered((/** @type {string[]} */ ..._) => timeline?.show(address.state));
const showWait = remembered((/** @type {string} */ wait) => timeline?.showWait(wait));
const showPartOnce = remembered(showPart);
const showRelativesOnce = remembered(showRelatives);

/** @param {State} state */
function show(state) {
  for (const key of SWITCHES) switchOf(key).checked = state[key];
  if (input("search").value !== state.search) input("search").value = state.search;
  showTimeline(state.range, state.track);
  showWait(state.wait);

  const selection = select(state.range, state.track, state.idle);
  const found = search(state.search);
  const gatheredFunction = data.frames[Number(state.gather || Number.NaN)] && findFunction(Number(state.gather));
  const gathered = gatheredFunction ?? (state.gather === "search" ? found : null);
  root = grow(selection, gathered, state.threads, state.wakers, state.causes, state.reverse);
  const zoomed = follow(root, state.zoom);
  flame ??= new Flame(canvas, element("viewport"), data, root);
  flame.show(zoomed, gathered ?? found);
  showLegend();
  describe(flame.selected);
  input("unzoom").disabled = !zoomed.parent && !gathered;
  if (isLarge) requestAnimationFrame(() => setTimeout(() => state === address.state && showTables(state)));
  else showTables(state);
}

/** @param {State} state */
function showTables(state) {
  const { zoomed, found } = flame;
  const { selection } = zoomed.paths;
  const scope =
    zoomed.size < selection.shown.length && zoomed.parent ? scopeOfBar(zoomed) : scopeOfSelection(selection);
  showMatched(scope, found, state);
  const listed = showFunctions(scope, search(state.search), state.order, state.gather, gather);
  const chosen = Number(state.fn || Number.NaN);
  showRelativesOnce(scope, scope.functions.some(({ fn }) => fn === chosen) ? chosen : (listed[0]?.fn ?? -1), gather);
  const title = titleOf(state, zoomed);
  document.body.classList.toggle("narrowed", title !== "");
  if (title) showPartOnce(scope, title[0].toUpperCase() + title.slice(1));
}

/** Empty for the whole profile. @param {State} state @param {Bar} zoomed */
function titleOf(state, zoomed) {
  const [{ range }, threads] = [zoomed.paths.selection, threadsOf(profile, state.track)];
  const parts = [
    range && `from ${moment(range[0], data.clock)} to ${moment(range[1], data.clock)}`,
    threads && `in ${data.threads[threads[0]][threads.length > 1 ? 1 : 0]}`,
    zoomed.parent && `zoomed to ${flame.name(zoomed)}`,
    state.idle && "with waiting for work",
  ];
  return parts.filter(Boolean).join(", ");
}

/** @param {Scope} scope @param {Found} found @param {State} state */
function showMatched({ selection, samples, total }, found, state) {
  element("matched").textContent = "";
  if (found.frames.length + found.rows.length === 0) return;
  const isFound = findSamples(found);
  const own = selection.weightOf(samples.filter((sample) => isFound(sample, 0)));
  const hasLinks = state.wakers || state.causes;
  const all = hasLinks ? selection.weightOf(samples.filter((it) => isFound(it, linkOf(selection, state, it)))) : own;
  const more = own > 0 && all > own ? `, ${share(all, total)} with wakers and causes` : "";
  element("matched").textContent = `${share(own || all, total)} matched${more}`;
}

function showLegend() {
  const keys = [...flame.tints]
    .sort((a, b) => a - b)
    .map((tint) => {
      const swatch = make("i", "");
      swatch.style.background = `rgb(${data.tints[tint][1].join(" ")})`;
      return make("span", "", swatch, data.tints[tint][0]);
    });
  element("legend").replaceChildren(...keys);
}

/** @param {Bar} bar */
function describe(bar, place = "") {
  const [, module, whole] = data.frames[bar.frame] ?? ["", "", ""];
  const ofAll = share(bar.weight, bar.paths.selection.total);
  const isInZoom = flame.zoomed.parent && bar.depth >= flame.zoomed.depth;
  const shares = isInZoom ? `${share(bar.weight, flame.zoomed.weight)} of the zoom, ${ofAll} of all` : ofAll;
  const isMixed = bar.waiting > 0 && bar.waiting < bar.weight * 0.9999;
  const waiting = isMixed ? `, of which ${amount(bar.waiting, data.unit)} off the CPU` : "";
  const size = `${amount(bar.weight, data.unit)}, ${shares}${waiting}`;
  element("detail").textContent = `${place}${flame.name(bar)} (${size})\n${whole}${module && ` in ${module}`}`;
}

/** Starts the graph from all of a function's frames, wherever they are. @param {number} fn */
function gather(fn) {
  address.change({ gather: address.state.gather === `${fn}` ? "" : `${fn}`, fn: `${fn}`, zoom: "" });
}

/** @param {Bar} bar */
const functionOfBar = (bar) => (profile.functionOf[bar.frame] >= 0 ? { fn: `${profile.functionOf[bar.frame]}` } : {});

/** @param {Bar} bar */
function zoomTo(bar) {
  address.change({ zoom: bar.route.join("."), ...functionOfBar(bar) });
}

function resetZoom() {
  address.change({ zoom: "", gather: "" });
}

/** Selects a bar, and moves the zoom if it is not drawn. @param {Bar} bar */
function moveTo(bar, place = "") {
  let zoom = flame.zoomed;
  if (bar.depth < zoom.depth || !flame.isDrawn(bar)) {
    for (zoom = bar; zoom.parent && bar.depth >= flame.zoomed.depth && zoom.parent.weight < 50 * bar.weight; )
      zoom = zoom.parent;
  }
  address.change({ zoom: zoom.route.join("."), ...functionOfBar(bar) }, "moving");
  flame.select(bar);
  describe(bar, place);
}

const listMatches = remembered((/** @type {unknown[]} */ ..._) => ({ routes: flame.matches(), at: -1 }));

/** @param {number} step */
function nextMatch(step) {
  const matches = listMatches(root, flame.found);
  const count = matches.routes.length;
  if (count === 0) return;
  matches.at = (Math.max(matches.at + step, -1) + count) % count;
  moveTo(root.follow(matches.routes[matches.at]), `Match ${matches.at + 1} of ${count}: `);
  element("detail").scrollIntoView({ block: "nearest" });
}

/** The zoom stays as far as the new view has the same way to it. @param {(typeof SWITCHES)[number]} key */
function flip(key) {
  const { reverse, gather, threads } = address.state;
  let route = key === "reverse" ? [] : flame.zoomed.route;
  if (key === "threads" && !reverse && !gather && route.length > 1) {
    const owners = new Set(flame.zoomed.samples.map((sample) => profile.samples.thread[sample]));
    const [only] = owners.size === 1 ? [...owners].flatMap((node) => profile.framesOf(node)) : [];
    if (threads) route = route.toSpliced(1, 1);
    else if (!owners.has(0)) route = only === undefined ? route.slice(0, 1) : route.toSpliced(1, 0, `${only}`);
  }
  address.change({ [key]: switchOf(key).checked, zoom: route.join(".") });
}

const { thread, wakerPath, causePath, flags } = profile.samples;
const offered = {
  threads: thread,
  wakers: wakerPath,
  causes: causePath,
  reverse: [1],
  idle: flags.map((it) => it & SET_ASIDE),
};
for (const key of SWITCHES) {
  /** @type {HTMLElement} */ (switchOf(key).parentElement).hidden = !offered[key].some(Boolean);
  switchOf(key).addEventListener("change", () => flip(key));
}
for (const order of ["self", "total"])
  element(`by-${order}`).addEventListener("click", () => address.change({ order }));
element("search").addEventListener("input", () => {
  const ungathered = address.state.gather ? { gather: "", zoom: "" } : {};
  address.change({ search: input("search").value, fn: "", ...ungathered }, "typing");
});
element("search").addEventListener("keydown", ({ key }) => {
  if (key !== "Enter" || address.state.search.trim() === "") return;
  address.change({ gather: "search", zoom: "" });
  canvas.focus();
});
element("unzoom").addEventListener("click", resetZoom);
element("viewport").addEventListener("scroll", () => flame.draw());
element("theme").addEventListener("click", () => {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
  flame.draw();
  timeline?.draw();
});
canvas.addEventListener("mousemove", (event) => describe(flame.barAt(event) ?? flame.selected));
canvas.addEventListener("mouseleave", () => describe(flame.selected));
canvas.addEventListener("click", (event) => {
  const bar = flame.barAt(event);
  if (bar) zoomTo(bar);
});
canvas.addEventListener("keydown", (event) => {
  const neighbour = event.altKey ? undefined : flame.neighbour(event.key);
  if (neighbour) moveTo(neighbour);
  else if (event.key === "Enter") zoomTo(flame.selected);
  else if (event.key === "Escape") resetZoom();
  else return;
  event.preventDefault();
});
addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof HTMLInputElement && event.target.type !== "checkbox";
  const key = event.ctrlKey || event.metaKey || (isTyping && event.key !== "F3") ? "" : event.key;
  if (key === "/") element("search").focus();
  else if (["n", "N", "F3"].includes(key)) nextMatch(event.shiftKey || key === "N" ? -1 : 1);
  else return;
  event.preventDefault();
});

element("timeline").hidden = !timeline;
document.body.classList.toggle("has-rows", data.rows.length > 0);
document.body.classList.toggle("has-waits", data.has_waits);
show(address.state);
// A scroll bar that comes or goes changes the width too.
let drawnWidth = canvas.clientWidth;
new ResizeObserver(() => {
  if (drawnWidth !== canvas.clientWidth) {
    flame.layOut();
    timeline?.draw();
  }
  drawnWidth = canvas.clientWidth;
  flame.draw();
}).observe(element("viewport"));
