// Uses a page as a reader would. Each function returns notes on what it saw, which the test checks.

/** @param {string} selector */
const find = (selector) => /** @type {HTMLInputElement} */ (document.querySelector(selector));
/** @param {string} selector */
const text = (selector) => find(selector).textContent;
/** @param {string} selector */
const count = (selector) => document.querySelectorAll(selector).length;

/** Leaves the notes, and any error of the page's, where a dump of the document shows them. @param {() => string[]} reader */
export function observe(reader) {
  /** @type {string[]} */ const notes = [];
  addEventListener("error", (event) => notes.push(`error: ${event.message}`));
  addEventListener("load", () => {
    setTimeout(() => notes.push(...reader()), 100);
    setTimeout(() => document.documentElement.setAttribute("data-notes", notes.join("\n")), 500);
  });
}

/** @param {string} type @param {number} across A part of the width. @param {number} row */
function point(type, across, row) {
  const box = find("#flame").getBoundingClientRect();
  find("#flame").dispatchEvent(
    new MouseEvent(type, { clientX: box.left + across * box.width, clientY: box.top + 18 * row + 9 }),
  );
  return text("#detail");
}

/** @param {string[]} keys */
function press(...keys) {
  for (const key of keys) find("#flame").dispatchEvent(new KeyboardEvent("keydown", { key }));
  return text("#detail");
}

/** @param {string} pattern */
function searchFor(pattern) {
  find("#search").value = pattern;
  find("#search").dispatchEvent(new Event("input"));
  return text("#matched");
}

export function exploreReport() {
  const notes = [`hovered: ${point("mousemove", 0.1, 3)}`, `beside it: ${point("mousemove", 0.8, 3)}`];
  point("click", 0.1, 3);
  notes.push(`zoomed: ${point("mousemove", 0.8, 3)}`);
  notes.push(
    `by keys: ${press("Escape", "ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight", "ArrowRight", "ArrowDown")}`,
  );
  notes.push(`search: ${searchFor("^pars")}`);
  const pixel = document
    .querySelector("canvas")
    ?.getContext("2d")
    ?.getImageData(300, 4 * 18 + 9, 1, 1).data;
  notes.push(`painted: ${pixel}`, `functions: ${text("#function-rows")}`, `callers: ${text("#callers")}`);
  find("#reverse").click();
  notes.push(`inverted: ${press("ArrowDown")}`);
  const background = getComputedStyle(document.body).backgroundColor;
  find("#theme").click();
  notes.push(`themes differ: ${background !== getComputedStyle(document.body).backgroundColor}`);
  return [...notes, `images: ${count("img")}`, `requests: ${performance.getEntriesByType("resource").length}`];
}

export function exploreWaits() {
  const links = () =>
    ["woken by holder", "caused by holder"].map((link) => Number.parseFloat(searchFor(link) ?? "") > 40).join(" ");
  const notes = [`${text("#summary")}`, `plain: ${links()}`];
  for (const option of ["wakers", "causes"]) {
    find(`#${option}`).click();
    notes.push(`${option}: ${links()}`);
    find(`#${option}`).click();
  }
  return [...notes, `thread bars: ${count("#threads .bar i")}`];
}

export const exploreCalls = () => [`${text("#calls")}`];

export const exploreMany = () => [
  `${text("#detail")}`,
  `${press(...Array(4).fill("ArrowDown"), "Enter", "ArrowDown")}`,
  `${searchFor("^f3$")}`,
];

export const readAll = () => [`${text("#summary, svg > text + text")}`];

export function exploreGraph() {
  const frames = [...document.querySelectorAll("#frames > g")];
  const titles = frames.map((frame) => `${frame.querySelector("title")?.textContent}`);
  const load = frames[titles.findIndex((title) => title.startsWith("load"))];
  const bar = /** @type {Element} */ (load.querySelector("rect"));
  const notes = [
    `root: ${titles.find((title) => title.startsWith("all"))}`,
    `drawn: ${load.querySelector("text")?.textContent} |`,
  ];
  window.prompt = () => "^parse";
  find("#search").dispatchEvent(new MouseEvent("click", { bubbles: true }));
  notes.push(`search: ${text("#matched")}`);
  for (const type of ["mouseover", "click"]) bar.dispatchEvent(new MouseEvent(type, { bubbles: true }));
  return [
    ...notes,
    `hovered: ${text("#details")}`,
    `zoomed: ${bar.getAttribute("width")}`,
    ...titles,
    `images: ${count("img")}`,
  ];
}
