// Ties the page's controls to the flame graph and the table of functions. Names only ever become text nodes.

import { Flame } from "./flame.js";
import { CAUSE, FLAGS, IDLE, SAMPLE_SIZE, Stacks, THREAD, WAKER } from "./stacks.js";

/** @import { Bar, Data, FunctionTotal } from "./stacks.js" */

const LISTED = 200;

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {string} id */
const input = (id) => /** @type {HTMLInputElement} */ (element(id));

/** @param {string} tag @param {string} className @param {(Node | string)[]} children */
function make(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/** @type {Data} */
const data = JSON.parse(element("data").textContent ?? "");
const canvas = /** @type {HTMLCanvasElement} */ (element("flame"));
const OPTIONS = ["by-thread", "wakers", "causes", "reverse", "idle"];
/** @type {Flame} */ let flame;
/** The stacks that functions are counted in: no view option changes them, but waiting for work does. @type {Stacks} */ let plain;
/** @type {FunctionTotal[]} */ let functions;
/** @type {"self" | "total"} */ let order = "self";
/** @type {boolean[]} */ let found = [];

/** @param {number} weight */
function amount(weight) {
  if (data.unit !== null) return `${weight.toLocaleString("en")} ${data.unit}`;
  const step = Math.min(3, Math.floor(Math.log10(Math.max(weight, 1)) / 3));
  return `${Number((weight / 1000 ** step).toPrecision(4))} ${["ns", "us", "ms", "s"][step]}`;
}

/** @param {number} weight */
const share = (weight) => `${((100 * weight) / Math.max(plain.total, 1)).toFixed(2)}%`;

/** @param {Bar} bar */
function describe(bar) {
  const [name, module, whole] = bar.parent ? data.frames[bar.frame] : ["all", "", ""];
  const waiting = bar.waiting > 0 && bar.waiting < bar.weight ? `, of which ${amount(bar.waiting)} off the CPU` : "";
  const size = `${amount(bar.weight)}, ${share(bar.weight)}${waiting}`;
  element("detail").textContent = `${name} (${size})\n${whole}${module && ` in ${module}`}`;
}

/** @param {boolean} idle */
const plainView = (idle) => ({ threads: false, wakers: false, causes: false, reverse: false, idle });

function drawView() {
  const [threads, wakers, causes, reverse, idle] = OPTIONS.map((id) => input(id).checked);
  const stacks =
    threads || wakers || causes || reverse ? new Stacks(data, { threads, wakers, causes, reverse, idle }) : plain;
  flame = new Flame(canvas, element("viewport"), stacks, describe);
  flame.zoom(flame.root);
  const keys = [...flame.tints]
    .sort((a, b) => a - b)
    .map((tint) => {
      const swatch = make("i", "");
      swatch.style.background = `rgb(${data.tints[tint][1].join(" ")})`;
      return make("span", "", swatch, data.tints[tint][0]);
    });
  element("legend").replaceChildren(...keys);
  search();
}

function search() {
  const text = input("search").value;
  /** @type {(name: string) => boolean} */ let matches;
  try {
    const pattern = new RegExp(text, text === text.toLowerCase() ? "i" : "");
    matches = (name) => pattern.test(name) || name.includes(text);
  } catch {
    matches = (name) => name.includes(text);
  }
  found = text ? data.frames.map(([name, , whole]) => matches(name) || (whole !== "" && matches(whole))) : [];
  element("matched").textContent = text && `${share(flame.root.stacks.weightWith(found))} matched`;
  flame.found = found;
  flame.draw();
  listFunctions();
}

/** @param {number} fn */
function functionCell(fn) {
  const button = make("button", "", data.frames[fn][0]);
  button.addEventListener("click", () => {
    choose(fn);
    // The button may just have been replaced.
    if (!button.isConnected) element("callers").querySelector("button")?.focus();
  });
  return make("td", "", button);
}

function listFunctions() {
  const listed = functions.filter(({ fn }) => found.length === 0 || found[fn]);
  listed.sort((a, b) => b[order] - a[order] || b.total - a.total);
  const rows = listed.slice(0, LISTED).map(({ fn, self, total }) => {
    const shares = [self, total].map((weight) => make("td", "number", share(weight)));
    return make("tr", "", ...shares, functionCell(fn), make("td", "", data.frames[fn][1]));
  });
  element("function-rows").replaceChildren(...rows);
  element("unlisted").textContent =
    listed.length > LISTED ? `${listed.length - LISTED} more: search to find them.` : "";
  for (const key of ["self", "total"]) element(`by-${key}`).ariaPressed = String(key === order);
  return listed[0];
}

/** @param {number} fn */
function choose(fn) {
  element("chosen").textContent = data.frames[fn][0];
  plain.relatives(fn).forEach((side, index) => {
    const rows = side
      .slice(0, LISTED)
      .map(([other, weight]) => make("tr", "", make("td", "number", share(weight)), functionCell(other)));
    element(["callers", "callees"][index]).replaceChildren(...rows);
  });
}

function count() {
  plain = new Stacks(data, plainView(input("idle").checked));
  functions = plain.functions();
  drawView();
  const hottest = listFunctions();
  if (hottest) choose(hottest.fn);
}

/** Hides an option that no sample has anything for. @param {string} id @param {number} field @param {number} [mask] */
function offer(id, field, mask = -1) {
  const offered = data.samples.some((value, at) => at % SAMPLE_SIZE === field && (value & mask) !== 0);
  /** @type {HTMLElement} */ (element(id).parentElement).hidden = !offered;
}

offer("by-thread", THREAD);
offer("wakers", WAKER);
offer("causes", CAUSE);
offer("idle", FLAGS, IDLE);
OPTIONS.forEach((id, index) => {
  input(id).checked = data.view[index] ?? false;
  input(id).addEventListener("change", id === "idle" ? count : drawView);
});
for (const key of /** @type {const} */ (["self", "total"])) {
  element(`by-${key}`).addEventListener("click", () => {
    order = key;
    listFunctions();
  });
}
element("search").addEventListener("input", search);
element("unzoom").addEventListener("click", () => flame.zoom(flame.root));
element("viewport").addEventListener("scroll", () => flame.draw());
element("theme").addEventListener("click", () => {
  const { style } = document.documentElement;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
  flame.draw();
});
canvas.addEventListener("mousemove", (event) => describe(flame.barAt(event) ?? flame.selected));
canvas.addEventListener("mouseleave", () => describe(flame.selected));
canvas.addEventListener("click", (event) => {
  const bar = flame.barAt(event);
  if (bar) flame.zoom(bar);
});
canvas.addEventListener("keydown", (event) => {
  if (flame.press(event.key)) event.preventDefault();
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === element("search")) return;
  event.preventDefault();
  element("search").focus();
});
count();
// A scroll bar that comes or goes changes the width too.
new ResizeObserver(() => flame.layOut()).observe(element("extent"));
