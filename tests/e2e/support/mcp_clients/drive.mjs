// The official TypeScript client. Reads [name, arguments] lines, and prints each result.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [installed, command, ...args] = process.argv.slice(2);
const require = createRequire(`${installed}/`);
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport({ command, args, env: process.env }));
console.log(JSON.stringify(await client.listTools()));
for await (const line of createInterface({ input: process.stdin })) {
  const [name, given] = JSON.parse(line);
  const progress = [];
  const onprogress = (update) => progress.push(update.message);
  const result = await client.callTool({ name, arguments: given }, undefined, { onprogress });
  console.log(JSON.stringify({ ...result, progress }));
}
await client.close();
