// Uses a page as a reader would. Each function returns notes on what it saw, which the test checks.

/** @param {string} selector */
const find = (selector) => /** @type {HTMLInputElement} */ (document.querySelector(selector));
/** @param {string} selector */
const text = (selector) => find(selector).textContent;
/** @param {string} selector */
const all = (selector) => [...document.querySelectorAll(selector)];
/** A table's rows, with a space between their cells. @param {string} selector */
const rows = (selector) => all(`${selector} tr`).map((row) => [...row.children].map((it) => it.textContent).join(" "));
/** Long enough for all that follows from an action to be shown. */
const settled = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done, 20)));

/** Prints the notes, and any error of the page's, on the console. @param {() => Promise<string[]>} reader */
export function observe(reader) {
  /** @type {string[]} */ const notes = [];
  addEventListener("error", (event) => notes.push(`error: ${event.message}`));
  addEventListener("load", async () => {
    await settled();
    notes.push(...(await reader().catch((error) => [`error: ${error} ${error.stack}`])));
    console.log(`NOTES=${encodeURIComponent(notes.join("\n"))}`);
  });
}

/** @param {string} type @param {number} across A part of the width. @param {number} row */
async function point(type, across, row) {
  const box = find("#flame").getBoundingClientRect();
  find("#flame").dispatchEvent(
    new MouseEvent(type, { clientX: box.left + across * box.width, clientY: box.top + 18 * row + 9 }),
  );
  await settled();
  return text("#detail");
}

/** @param {string} selector @param {string[]} keys */
async function press(selector, ...keys) {
  for (const key of keys) find(selector).dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  await settled();
  return text("#detail");
}

/** @param {string} selector */
async function click(selector) {
  find(selector).click();
  await settled();
}

/** In either kind of page. Gives what it says of the matches. @param {string} query */
async function searchFor(query) {
  if (document.body) {
    find("#search").value = query;
    find("#search").dispatchEvent(new Event("input"));
  } else {
    window.prompt = () => query;
    const pressButton = () => find("#search").dispatchEvent(new MouseEvent("click", { bubbles: true }));
    if (text("#search") !== "Search") pressButton();
    pressButton();
  }
  await settled();
  return text("#matched");
}

/** @param {number} across @param {number} row */
function colourAt(across, row) {
  const canvas = /** @type {HTMLCanvasElement} */ (document.querySelector("#flame"));
  return `${canvas.getContext("2d")?.getImageData(across * canvas.width, row * 18 + 2, 1, 1).data}`;
}

/** Whether anything in the graph is marked as found. */
function isHighlighted() {
  if (!document.body) return all("#frames rect").some((bar) => bar.hasAttribute("fg:orig_fill"));
  const canvas = /** @type {HTMLCanvasElement} */ (document.querySelector("#flame"));
  const pixels = canvas.getContext("2d")?.getImageData(0, 0, canvas.width, canvas.height).data ?? [];
  return [...new Uint32Array(Uint8Array.from(pixels).buffer)].includes(0xffec50ec);
}

export async function exploreReport() {
  const notes = [`hovered: ${await point("mousemove", 0.1, 3)}`, `beside it: ${await point("mousemove", 0.8, 3)}`];
  await point("click", 0.1, 3);
  notes.push(`zoomed: ${await point("mousemove", 0.8, 3)}`, `its functions: ${rows("#function-rows")[0]}`);
  notes.push(`follows: ${text("#chosen")}`);
  const keys = ["Escape", "ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight", "ArrowRight", "ArrowDown"];
  notes.push(`by keys: ${await press("#flame", ...keys)}`, `search: ${await searchFor("^pars")}`);
  notes.push(`painted: ${colourAt(0.25, 4)}`, `functions: ${rows("#function-rows")}`, `callers: ${rows("#callers")}`);
  notes.push(`next: ${await press("#flame", "n", "n")}`);
  await press("#search", "Enter");
  notes.push(`gathered: ${await point("mousemove", 0.95, 1)}`);
  await searchFor("");
  await click("#function-rows tr:nth-child(2) button");
  notes.push(
    `by its row: ${await point("mousemove", 0.95, 1)}`,
    `stops: ${all("#functions tbody [tabindex='0']").length}`,
  );
  await click("#unzoom");
  await click("#reverse");
  notes.push(`inverted: ${await press("#flame", "ArrowDown")}`);
  const background = getComputedStyle(document.body).backgroundColor;
  await click("#theme");
  notes.push(`themes differ: ${background !== getComputedStyle(document.body).backgroundColor}`);
  return [...notes, `images: ${all("img").length}`, `requests: ${performance.getEntriesByType("resource").length}`];
}

export async function exploreWaits() {
  const notes = [`${text("#summary")}`, `thread bars: ${all("#threads .bar i").length}`];
  for (const option of ["reverse", "wakers", "causes"]) {
    await click(`#${option}`);
    const [woken, caused] = [await searchFor("woken by holder"), await searchFor("caused by holder")];
    notes.push(`${option}: ${[woken, caused].map((matched) => Number.parseFloat(matched) > 40).join(" ")}`);
    await click(`#${option}`);
  }
  return notes;
}

export const exploreCalls = async () => [`${text("#calls")}`];

export async function exploreMany() {
  const notes = [`${text("#detail")}`, await press("#flame", ...Array(4).fill("ArrowDown"), "Enter", "ArrowDown")];
  await press("#flame", "Escape");
  notes.push(await searchFor("f3"));
  await click("#reverse");
  // Each click on thin frames opens them further, until there are names.
  let opened = "";
  for (let clicks = 0; clicks < 5 && !opened.startsWith("h"); clicks++) opened = await point("click", 0.5, 1);
  return [...notes, `opened: ${opened}`];
}

export const readAll = async () => [`${text("#summary, svg > text + text")}`];

export async function exploreGraph() {
  const frames = all("#frames > g");
  const titles = frames.map((frame) => `${frame.querySelector("title")?.textContent}`);
  const load = frames[titles.findIndex((title) => title.startsWith("load"))];
  const bar = /** @type {Element} */ (load.querySelector("rect"));
  const notes = [
    `root: ${titles.find((title) => title.startsWith("all"))}`,
    `drawn: ${load.querySelector("text")?.textContent} |`,
    `button: ${getComputedStyle(find("#search")).opacity}`,
    `search: ${await searchFor("^parse")} |`,
  ];
  for (const type of ["mouseover", "click"]) bar.dispatchEvent(new MouseEvent(type, { bubbles: true }));
  notes.push(`hovered: ${text("#details")}`, `zoomed: ${bar.getAttribute("width")}`, `then: ${text("#matched")}`);
  return [...notes, ...titles, `images: ${all("img").length}`];
}

/** For each query: the share that is found, and that of the first row of functions. @param {string[]} queries */
export const compareShares = (queries) => async () => {
  const notes = [];
  for (const query of queries) {
    const share = (await searchFor(query)).match(/[\d.]+%/);
    notes.push(`${query} = ${share} ${isHighlighted()} ${document.body ? rows("#function-rows")[0] : ""}`);
    if (document.body)
      notes.push(`${query} has ${rows("#callers").length} callers, ${rows("#callees").length} callees`);
  }
  const isInSight = (/** @type {string} */ selector) => {
    const { top, bottom } = find(selector).getBoundingClientRect();
    return top >= 0 && bottom <= innerHeight;
  };
  const parts = document.body ? [] : ["#matched", "#search", "#bar1"];
  return [...notes, `in sight: ${parts.every(isInSight)}`];
};

/** Drags or clicks on a track. @param {number} track @param {number} from @param {number} to Parts of its width. */
async function drag(track, from, to) {
  const canvas = all("#tracks canvas")[track];
  const { left, width } = canvas.getBoundingClientRect();
  canvas.dispatchEvent(new PointerEvent("pointerdown", { clientX: left + from * width, bubbles: true }));
  canvas.dispatchEvent(new PointerEvent("pointerup", { clientX: left + to * width, bubbles: true }));
  await settled();
}

export async function exploreTimeline() {
  const figures = () => `${rows("#wait-rows")} | ${rows("#function-rows")[0]} | ${rows("#thread-rows")}`;
  const notes = [`tracks: ${all("#tracks button").map((name) => name.textContent)}`, `stalls: ${rows("#stall-rows")}`];
  await drag(1, 0.6, 0.6);
  notes.push(`wait: ${text("#wait-facts")} ${text("#wait-stack")} ${text("#wait-leads button")}`);
  await click("#wait-leads button");
  notes.push(`waker: ${text("#part-title")} ${figures()}`);
  await click("#everything");
  await drag(0, 0, 0.25);
  notes.push(
    `dragged: ${Math.round(100 * Number(find("#to").value))} ${rows("#stall-rows").length} ${text("#chosen")}`,
  );
  await click("#everything");
  await click("#stall-rows button");
  await click("#causes");
  notes.push(
    `stall: ${figures()}`,
    `whole is seen: ${find("#summary .whole").checkVisibility({ visibilityProperty: true })}`,
  );
  notes.push(text("#part-causes"));
  const [red, , blue] = colourAt(0.5, 9).split(",").map(Number);
  return [...notes, `cause: ${await point("mousemove", 0.5, 9)}`, `is warm: ${red > blue}`];
}

export async function goBackAndReload() {
  const view = () =>
    `${find("#search").value} ${find("#by-thread").checked} ${find("#causes").checked} ${text("#detail")} ${text("#matched")}`;
  if (sessionStorage.notes) return [sessionStorage.notes, `same after reloading: ${view() === sessionStorage.view}`];
  const views = [view()];
  const steps = [
    () => click("#by-thread"),
    () => point("click", 0.9, 2),
    () => searchFor("reserve"),
    () => click("#causes"),
  ];
  for (const step of steps) {
    await step();
    views.push(view());
  }
  const notes = [`last: ${view()}`];
  for (const at of [3, 2, 1, 0, 1, 2, 3, 4]) {
    const arrived = new Promise((done) => addEventListener("popstate", done, { once: true }));
    history.go(notes.length <= 4 ? -1 : 1);
    await arrived.then(settled);
    notes.push(`${view() === views[at]}`);
  }
  Object.assign(sessionStorage, { notes: notes.join(" "), view: view() });
  location.reload();
  return new Promise(() => {});
}

/** As on a telephone. The page goes into a frame, because a window cannot be so narrow. */
export async function measureNarrow() {
  if (window !== top) return new Promise(() => {});
  const frame = Object.assign(document.createElement("iframe"), { width: 390, height: 800 });
  frame.srcdoc = document.documentElement.outerHTML;
  await new Promise((done) => document.body.appendChild(frame).addEventListener("load", done));
  const page = /** @type {Document} */ (frame.contentDocument);
  const cells = [...page.querySelectorAll("td:not(.number, .bar, :empty)")].map((cell) => cell.clientWidth);
  const narrowest = Math.min(...cells.filter((width) => width > 0));
  return [`fits: ${page.documentElement.scrollWidth <= 390}`, `legible: ${cells.length > 0 && narrowest >= 100}`];
}
