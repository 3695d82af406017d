// Spends its time in compiled JavaScript, and in native code that calls back into it.
function leaf() {
  let sum = 0;
  for (let i = 0; i < 100000; i++) sum = (sum * 31 + i) | 0;
  return sum;
}

function revive(_key, value) {
  return leaf() + value;
}

function outer() {
  return leaf() + JSON.parse("[1]", revive).length;
}

for (const end = Date.now() + 1500; Date.now() < end; ) outer();
