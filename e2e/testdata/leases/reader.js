// Follows the recipe. It reads a key for each line of input, and asks its input for each row that it loads.
const client = new (require("ioredis"))(Number(process.argv[2]), "127.0.0.1");
const lines = require("node:readline").createInterface({ input: process.stdin })[Symbol.asyncIterator]();

/** @returns {Promise<string | undefined>} */
async function ask() {
  console.log("loading");
  return (await lines.next()).value || undefined;
}

(async () => {
  for (let line; !(line = await lines.next()).done; ) console.log("got", (await cached(client, line.value, ask, 600, 600)) ?? "nothing");
  client.disconnect();
})();
