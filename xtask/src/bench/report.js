// Prints the milliseconds to the first whole picture, and those of the slowest of five zooms.

const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
const graph = /** @type {HTMLElement} */ (document.getElementById("flame"));

/** When the frame ended in which the graph was painted; and the next, which has the tables. */
async function twoFrames() {
  /** @type {Promise<number>} */
  const first = new Promise((done) => {
    requestAnimationFrame(() => {
      const { port1, port2 } = new MessageChannel();
      port1.onmessage = () => done(performance.now());
      port2.postMessage(null);
    });
  });
  await painted();
  await painted();
  return [await first, performance.now()];
}

const [, opened] = await twoFrames();
const slowest = [0, 0];
for (let zoom = 0; zoom < 5; zoom++) {
  const { left, top } = graph.getBoundingClientRect();
  const [began, frames] = [performance.now(), twoFrames()];
  graph.dispatchEvent(new MouseEvent("click", { clientX: left + 20, clientY: top + 18 * (7 + zoom) + 9 }));
  (await frames).forEach((time, at) => {
    slowest[at] = Math.max(slowest[at], time - began);
  });
}
console.log(`TIMES=[${[opened, ...slowest].map(Math.round)}]`);

export {};
