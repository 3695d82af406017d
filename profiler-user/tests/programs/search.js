// A web server. With `blocked`, a timer blocks its loop every so many ms; with a number, it ends after so many seconds.
const http = require("node:http");

const products = Array.from({ length: 2000 }, (_, id) => ({ id, name: `product ${(id * 7919) % 2003}` }));
let index = [];

function rebuildIndex() {
  index = Array.from({ length: 300000 }, (_, i) => (i * 7919) % 300007);
  for (let round = 0; round < 300; round++) for (let i = 1; i < index.length; i++) index[i] ^= index[i - 1] & 1;
}
function find(word) {
  return products.filter((product) => product.name.includes(word)).slice(0, 20);
}
function respond(request, response) {
  const word = new URL(request.url, "http://localhost").searchParams.get("q") ?? "7";
  response.setHeader("content-type", "application/json");
  response.end(JSON.stringify(find(word)));
}

if (process.argv[2] === "blocked") setInterval(rebuildIndex, Number(process.argv[3] ?? 400));
else setTimeout(() => process.exit(), 1000 * Number(process.argv[2]));
http.createServer(respond).listen(8080, "127.0.0.1");
