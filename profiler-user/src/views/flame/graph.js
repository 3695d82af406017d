// Adds to inferno's script: a search that sees into merged frames, and controls that stay in sight in a tall graph.

import { find } from "../search.js";

/**
 * What index.rs writes, once its text of nodes is parsed.
 * @typedef {{frames: [string, string, string][], rows: string[][], nodes: number[]}} Index
 *
 * The globals of inferno's script that are replaced or used here.
 * @typedef {object} Inferno
 * @property {(text: string) => void} search
 * @property {(bar: Element) => void} zoom
 * @property {() => void} unzoom
 * @property {() => void} reset_search
 * @property {(element: Element, attribute: string) => void} orig_save
 * @property {(element: Element, attribute: string) => void} orig_load
 * @property {() => Record<string, string>} get_params
 * @property {(params: Record<string, string>) => string} parse_params
 * @property {string} searchcolor
 * @property {number} searching
 */

const inferno = /** @type {Inferno} */ (/** @type {unknown} */ (window));
const [HEADER, FOOTER] = [62, 32];
const PARTLY_FOUND = "rgb(226 160 226)";

/** @param {string} id */
const part = (id) => /** @type {Element} */ (document.getElementById(id));
const picture = document.documentElement;
const pictureHeight = Number(picture.getAttribute("height"));
/** @type {Index | undefined} */ let index;
/** The number of the bar that is zoomed to. */ let zoomedBar = 0;
let query = "";

/** The weight that is found in each bar but in none on top of it; and the shares of all and of the zoom. @param {Index} index */
function measure({ frames, rows, nodes }) {
  const found = find(query, frames, rows);
  /** @type {Map<number, number>} */ const partsOfBars = new Map();
  /** @type {{weight: number, bar: number, barWeight: number, isFound: boolean, isZoomed: boolean}[]} */ const path =
    [];
  let [bars, inAll, inZoom, zoomWeight] = [0, 0, 0, 0];
  for (let at = 0; at < nodes.length; at += 3) {
    path.length -= nodes[at] >> 1;
    const [parent, frame, isBar] = [path.at(-1), nodes[at + 1], nodes[at] & 1];
    const weight = nodes[at + 2] || (parent?.weight ?? 0);
    const { bar, barWeight } = isBar || !parent ? { bar: bars++, barWeight: weight } : parent;
    const matches = Boolean(frame >= 0 ? found.frames[frame] : found.rows[-2 - frame]);
    const isZoomRoot = isBar === 1 && bar === zoomedBar;
    const node = {
      weight,
      bar,
      barWeight,
      isFound: matches || !!parent?.isFound,
      isZoomed: isZoomRoot || !!parent?.isZoomed,
    };
    if (isZoomRoot) zoomWeight = weight;
    if (matches && !parent?.isFound) inAll += weight;
    if (node.isZoomed && node.isFound && (isZoomRoot || !parent?.isFound)) inZoom += weight;
    if (matches) partsOfBars.set(bar, (partsOfBars.get(bar) ?? 0) + weight / barWeight);
    path.push(node);
  }
  return {
    partsOfBars,
    shares: [inAll / nodes[2], inZoom / zoomWeight].map((share) => `${(100 * share).toFixed(2)}%`),
  };
}

function highlight() {
  index ??= JSON.parse(part("index").textContent ?? "", (key, value) =>
    key === "nodes" ? JSON.parse(`[${value.slice(0, -1)}]`) : value,
  );
  const { partsOfBars, shares } = measure(/** @type {Index} */ (index));
  for (const rectangle of document.querySelectorAll("#frames rect")) inferno.orig_load(rectangle, "fill");
  for (const [bar, found] of partsOfBars) {
    const rectangle = document.getElementById(`bar${bar}`)?.querySelector("rect");
    if (!rectangle) continue;
    inferno.orig_save(rectangle, "fill");
    rectangle.setAttribute("fill", found > 0.999 ? inferno.searchcolor : PARTLY_FOUND);
  }
  part("matched").classList.remove("hide");
  setText("matched", `Matched: ${shares[0]}${zoomedBar ? `, ${shares[1]} of the zoom` : ""}`);
}

/** inferno keeps hold of the text's node. @param {string} id @param {string} text */
function setText(id, text) {
  /** @type {Node} */ (part(id).firstChild).nodeValue = text;
}

inferno.search = (text) => {
  if (text.trim() === "") return;
  [query, inferno.searching] = [text, 1];
  history.replaceState(null, "", inferno.parse_params({ ...inferno.get_params(), s: text }));
  part("search").classList.add("show");
  setText("search", "Reset Search");
  highlight();
};

/** The graph grows upwards, so above a deep one there is mostly nothing. @param {Element | null} bar */
function settle(bar) {
  zoomedBar = Number(bar?.id.slice("bar".length) ?? 0);
  const bottom = Number(bar?.querySelector("rect")?.getAttribute("y") ?? pictureHeight);
  if (window === top) scrollTo(0, bottom + 3 * FOOTER - innerHeight);
  if (inferno.searching) highlight();
}

const { zoom, unzoom } = inferno;
inferno.zoom = (bar) => {
  zoom(bar);
  settle(bar);
};
inferno.unzoom = () => {
  unzoom();
  settle(null);
};

/** Puts these on a ground of their own, above the bars. @param {string[]} ids @param {number} y @param {number} height */
function panel(ids, y, height) {
  const [group, ground] = ["g", "rect"].map((tag) => document.createElementNS(picture.namespaceURI, tag));
  for (const [name, value] of Object.entries({ y, height, width: "100%", fill: "rgb(252 252 250)" })) {
    ground.setAttribute(name, String(value));
  }
  group.append(ground, ...ids.map(part));
  return picture.appendChild(group);
}

const header = panel(["title", "subtitle", "unzoom", "search"], 0, HEADER);
const footer = panel(["details", "matched"], pictureHeight - FOOTER, FOOTER);
for (const event of ["scroll", "resize"]) {
  addEventListener(event, () => {
    header.setAttribute("transform", `translate(0 ${scrollY})`);
    footer.setAttribute("transform", `translate(0 ${Math.min(0, scrollY + innerHeight - pictureHeight)})`);
  });
}
