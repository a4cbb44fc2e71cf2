// Makes plain and streamed calls with an official SDK, which only the environment configures.
// Usage: calls.cjs SDK_FOLDER CLIENT. Prints the text of each reply.
const [folder, name] = process.argv.slice(2);
const load = require("node:module").createRequire(`${folder}/`);
const clients = {
  anthropic: () => new (load("@anthropic-ai/sdk").Anthropic)(),
  vertex: () => new (load("@anthropic-ai/vertex-sdk").AnthropicVertex)(),
};

async function main() {
  const { messages } = clients[name]();
  const request = { model: "claude-test", max_tokens: 16, messages: [{ role: "user", content: "hi" }] };
  const plain = await messages.create(request);
  console.log(plain.content[0].text, await messages.stream(request).finalText());
}

main();
