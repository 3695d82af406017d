// The timeline: the whole recording, a track for each thread or pool in the picked range, the stalls, and one wait.

import { amount, button, duration, element, fill, input, make, moment, tableRow } from "./dom.js";
import { RUNNABLE, RUNNING, STATE } from "./profile.js";
import { Selection } from "./selection.js";
import { causeTotals } from "./totals.js";
import { Tracks } from "./tracks.js";

/**
 * @import { Profile } from "./profile.js"
 * @import { Address, State } from "./state.js"
 */

/** With more threads than this, those of a pool share a track. */
const FEW_THREADS = 12;
const [MOST_TRACKS, MOST_STALLS] = [100, 100];
/** A pointer that moves less than this has clicked. */
const CLICK_PIXELS = 4;

/** Null if it is all, or makes no sense. @param {string} text @param {number} whole */
export function rangeOf(text, whole) {
  const [from, to] = text.split("-").map((time) => Math.min(Number(time), whole));
  return from < to && to - from < whole ? [from, to] : null;
}

/** The threads of a track; null for all. @param {Profile} profile @param {string} track */
export function threadsOf({ data: { threads } }, track) {
  const number = Number(track.slice(1) || Number.NaN);
  if (!threads[number]) return null;
  return track[0] === "p" ? [...threads.keys()].filter((other) => threads[other][1] === threads[number][1]) : [number];
}

export class Timeline {
  /** @param {Profile} profile @param {Address} address */
  constructor(profile, address) {
    this.profile = profile;
    this.address = address;
    this.tracks = new Tracks(profile);
    this.whole = [0, profile.data.duration];
    this.range = this.whole;
    /** @type {{canvas: HTMLCanvasElement, threads: number[]}[]} */ this.drawn = [];
    this.overview = /** @type {HTMLCanvasElement} */ (element("overview"));
    this.listen(this.overview, () => this.whole, null);
    element("of-breaks").hidden = profile.data.clock.length < 2;
    for (const id of ["from", "to"]) {
      element(id).addEventListener("change", () => {
        const to = input("to").value === "" ? this.whole[1] : 1e6 * input("to").valueAsNumber;
        const from = 1e6 * Number(input("from").value);
        const isInOrder = from < Math.min(to, this.whole[1]);
        input(id).setCustomValidity(isInOrder ? "" : "The start has to be before the end, and within the recording.");
        if (input(id).reportValidity()) this.pick(from, to);
      });
    }
    element("everything").addEventListener("click", () => address.change({ range: "", track: "", wait: "" }));
  }

  /** @param {number} from @param {number} to @param {Partial<State>} [more] */
  pick(from, to, more) {
    this.address.change({ range: `${Math.round(Math.max(0, from))}-${Math.round(to)}`, ...more });
  }

  /** @param {HTMLCanvasElement} canvas @param {() => number[]} shown @param {number[] | null} threads */
  listen(canvas, shown, threads) {
    canvas.addEventListener("pointerdown", (down) => {
      const [box, [from, to], band] = [canvas.getBoundingClientRect(), shown(), element("dragged")];
      const inside = (/** @type {number} */ x) => Math.min(Math.max(x, box.left), box.right);
      const timeAt = (/** @type {number} */ x) => from + ((inside(x) - box.left) / box.width) * (to - from);
      const ends = (/** @type {PointerEvent} */ event) => [down.clientX, inside(event.clientX)].sort((a, b) => a - b);
      const origin = element("lanes").getBoundingClientRect().left;
      const drag = new AbortController();
      /** @param {"pointermove" | "pointerup" | "pointercancel"} type @param {(event: PointerEvent) => void} handle */
      const on = (type, handle) => addEventListener(type, handle, { signal: drag.signal });
      const stop = () => {
        band.hidden = true;
        drag.abort();
      };
      on("pointermove", (event) => {
        const [left, right] = ends(event);
        Object.assign(band.style, { left: `${left - origin}px`, width: `${right - left}px` });
        band.hidden = false;
      });
      on("pointercancel", stop);
      on("pointerup", (event) => {
        stop();
        const [left, right] = ends(event);
        if (right - left >= CLICK_PIXELS) return this.pick(timeAt(left), timeAt(right));
        const span = threads ? this.tracks.spanAt(threads, timeAt(left - 1), timeAt(left + 1)) : -1;
        this.address.change({ wait: span < 0 ? "" : `${span}` });
      });
    });
  }

  /** @param {State} state */
  show({ range, track }) {
    const { data } = this.profile;
    const [picked, threads] = [rangeOf(range, data.duration), threadsOf(this.profile, track)];
    this.range = picked ?? this.whole;
    const [from, to] = this.range;
    [input("from").value, input("to").value] = this.range.map((time) => `${Number((time / 1e6).toFixed(4))}`);
    for (const id of ["from", "to"]) input(id).setCustomValidity("");
    input("everything").disabled = !picked && !threads;
    const percent = (/** @type {number} */ time) => `${(100 * time) / data.duration}%`;
    Object.assign(element("picked").style, { left: percent(from), width: percent(to - from) });
    element("picked").hidden = !picked;
    element("axis").replaceChildren(...this.range.map((time) => make("span", "", moment(time, data.clock))));

    this.drawn = [];
    const tracks = this.list(threads).map(({ id, label, members, isMember }) => {
      const canvas = /** @type {HTMLCanvasElement} */ (make("canvas", ""));
      this.listen(canvas, () => this.range, members);
      this.drawn.push({ canvas, threads: members });
      const name = button(label, () => this.address.change({ track: id === track ? "" : id }), id === track);
      name.title = label;
      return make("div", isMember ? "track member" : "track", name, canvas);
    });
    fill("tracks", tracks);

    const isPicked = (/** @type {number[]} */ [start, end, thread]) =>
      start < to && end > from && (!threads || threads.includes(thread));
    const stalls = data.stalls.filter(([own]) => own.some(isPicked));
    const listed = stalls.length > MOST_STALLS ? `the longest ${MOST_STALLS} of ` : "";
    element("stall-count").textContent = `stalls (${listed}${stalls.length})`;
    const rows = stalls.slice(0, MOST_STALLS).map(([own, [when, ...cells]]) => {
      const [start, end, thread] = own.find(isPicked) ?? own[0];
      const pick = () => this.pick(start, end, { track: `t${thread}`, zoom: "", wait: "" });
      return tableRow(2, button(when, pick), ...cells);
    });
    fill("stall-rows", rows);
    element("stalls").hidden = rows.length === 0;
    this.draw();
  }

  /** The busiest first. The pool of what is picked is open. @param {number[] | null} picked */
  list(picked) {
    const [{ threads }, { work }] = [this.profile.data, this.tracks];
    const busiest = [...threads.keys()].sort((one, other) => work[other] - work[one]);
    const pools = Map.groupBy(busiest, (thread) => (threads.length > FEW_THREADS ? threads[thread][1] : thread));
    const weight = (/** @type {number[]} */ members) => members.reduce((sum, thread) => sum + work[thread], 0);
    /** @param {number} thread @param {boolean} isMember */
    const single = (thread, isMember) => ({ id: `t${thread}`, label: threads[thread][0], members: [thread], isMember });
    const sorted = [...pools.values()].sort((one, other) => weight(other) - weight(one));
    return sorted.flatMap((members, rank) => {
      const isOpen = picked !== null && members.includes(picked[0]);
      if (rank >= MOST_TRACKS && !isOpen) return [];
      if (members.length === 1) return [single(members[0], false)];
      const label = `${threads[members[0]][1]} (${members.length})`;
      const listed = members.filter((thread, rank) => isOpen && (rank < MOST_TRACKS || thread === picked[0]));
      return [
        { id: `p${members[0]}`, label, members, isMember: false },
        ...listed.map((thread) => single(thread, true)),
      ];
    });
  }

  draw() {
    const { data } = this.profile;
    const hasCpus = data.has_waits || data.rows.length === 0;
    const full = this.tracks.draw(this.overview, [...data.threads.keys()], this.whole, hasCpus ? 1 : 4);
    element("scale").textContent = data.unit ?? (hasCpus ? `CPUs in use, to ${full}` : `in calls, to ${full}`);
    for (const { canvas, threads } of this.drawn) this.tracks.draw(canvas, threads, this.range, 4);
  }

  /** One span's stack, and the way to the threads that it waited for. @param {string} number */
  showWait(number) {
    const { spans, waits, samples, data } = this.profile;
    const span = number === "" ? -1 : Number(number);
    element("wait").hidden = spans.wait[span] === undefined;
    if (element("wait").hidden) return;
    const [wait, start, end] = [spans.wait[span], spans.start[span], spans.start[span] + spans.length[span]];
    const sample = waits.firstSample[wait];
    const state = samples.flags[sample] & STATE;
    const times = spans.count[span] > 1 ? `${spans.count[span]} like it, together ` : "";
    const isOneWait = state !== RUNNING && spans.longest[span] > 0 && spans.count[span] <= 1;
    const facts = [
      `${data.threads[waits.thread[wait]][0]}: ${data.rows[samples.row[sample]]?.[0] ?? "running"}`,
      `${times}${isOneWait ? duration(1000 * spans.length[span]) : amount(spans.weight[span], data.unit)}`,
      `from ${moment(start, data.clock)}`,
      data.objects[waits.object[wait]],
    ];
    const frames = this.profile.framesOf(samples.stack[sample]).reverse();
    element("wait-stack").textContent = frames.map((frame) => data.frames[frame][0]).join(" > ");

    /** @param {string} verb @param {number} thread */
    const lead = (verb, thread) =>
      button(`${verb} ${data.threads[thread][0]}`, () => this.pick(start, end, { track: `t${thread}`, zoom: "" }));
    const [waker, own] = [waits.waker[wait], waits.thread[wait]];
    const during = new Selection(this.profile, [start, end], new Set([own]), false);
    const causes = causeTotals(
      during,
      during.shown.filter((each) => samples.wait[each] === wait),
    );
    const [head] = causes.threads[0] ?? [-1];
    const meanwhile = head >= 0 && `while ${data.threads[head][0]} was ${data.doings[causes.doings[0][0]]}`;
    element("wait-facts").textContent = [...facts, meanwhile].filter(Boolean).join(", ");
    const leads = [
      waker >= 0 && lead(state === RUNNABLE ? "Go to who had the CPU:" : "Go to who ended it:", waker),
      head >= 0 && head !== waker && lead("Go to who held it up:", head),
      end > start && lead("Go to this wait in", own),
      button("Close", () => this.address.change({ wait: "" })),
    ];
    element("wait-leads").replaceChildren(...leads.filter((each) => each !== false));
  }
}
