// JavaScript whose answer is known. The first argument names the scenario.
const { execFileSync } = require("node:child_process");
const { Worker, isMainThread } = require("node:worker_threads");
const { deflateSync } = require("node:zlib");

let sink = 1;
const now = () => process.cpuUsage().user / 1000;

function spin(rounds) {
  let x = sink;
  for (let i = 0; i < rounds; i++) x = (Math.imul(x, 31) + i) | 0;
  sink = x;
}
function during(millis, work) {
  for (const end = performance.now() + millis; performance.now() < end; ) work();
}
function most() {
  spin(7500);
}
function größe() {
  spin(2500);
}
function stage() {
  most();
  größe();
}
class Cart {
  total() {
    during(200, () => spin(50000));
  }
}
function compress() {
  const text = Buffer.alloc(1 << 21, "So long that deflating it takes more time than the fresh memory of each call.");
  during(200, () => deflateSync(text));
}
function recurse(depth) {
  if (depth === 0) during(200, () => spin(50000));
  else recurse(depth - 1);
}

function times(a, b) {
  return a * b;
}
function square(side) {
  return times(side, side);
}
function label(side) {
  return `${side}`.length;
}
function spread(...sides) {
  return sides.map(square).length;
}
function measure(shape, side) {
  return shape(side, side);
}
function survey(side) {
  return measure([square, label, spread][side % 3], side);
}

// Its closure is young, and moves with each collection.
function handle(kept, i) {
  const respond = () => {
    kept[i % 300000] = { id: i, items: [i, `${i}`] };
  };
  respond();
}

const scenarios = {
  kinds() {
    during(1000, stage);
    new Cart().total();
    compress();
    recurse(900);
  },
  // Does next to nothing but build frames and take them down.
  churn() {
    const end = Date.now() + Number(process.argv[3] ?? 1000);
    while (Date.now() < end) for (let side = 0; side < 10000; side++) sink += survey(side) & 1;
  },
  garbage() {
    const kept = [];
    for (let i = 0, end = Date.now() + 1500; i % 1000 !== 0 || Date.now() < end; i++) handle(kept, i);
  },
  // Each function is compiled, run and collected, so that the next takes its addresses. It prints the times of each.
  generated() {
    for (let number = 10; number < 30; number++) {
      const body = "let s = 0; for (let i = 0; i < 100000; i++) s = (s * 31 + i) | 0; return s;";
      let made = new Function(`return function Made${number}() { ${body} }`)();
      const [start, began] = [now(), Date.now()];
      during(60, made);
      console.log(`Made${number} ${Math.round(now() - start)} ${Date.now() - began}`);
      made = null;
      globalThis.gc();
    }
  },
  worker() {
    if (isMainThread) new Worker(__filename, { argv: ["worker"] });
    else new Cart().total();
  },
  blocked() {
    function convert() {
      execFileSync("sleep", ["0.1"]);
    }
    setInterval(convert, 200);
    require("node:fs").readFile(__filename, () => console.log("ready"));
  },
};
scenarios[process.argv[2]]();
// Names are read from the living process, and on a slow machine the profiler is behind.
setTimeout(() => {}, Number(process.argv[4] ?? 300));
