// The TypeScript client, on the URL or command that it is given. Each line in is [method, ...arguments]; each line out
// is the result or error, with what the client was told and asked meanwhile.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");
const types = require("@modelcontextprotocol/sdk/types.js");

async function main([command, ...args]) {
  const client = new Client({ name: "typescript", version: "1" }, { capabilities: { sampling: {}, elicitation: {}, roots: {} } });
  const heard = [];
  const answers = {
    CreateMessage: { role: "assistant", model: "none", content: { type: "text", text: "sampled" } },
    Elicit: { action: "accept", content: { name: "Ana", interpretation: "programming" } },
    ListRoots: { roots: [{ uri: "file:///the/root" }] },
  };
  for (const [name, answer] of Object.entries(answers)) {
    client.setRequestHandler(types[`${name}RequestSchema`], (request) => (heard.push(request), answer));
  }
  client.fallbackNotificationHandler = async (notification) => heard.push(notification);
  client.withProgress = (call) => client.callTool(call, undefined, { onprogress: (params) => heard.push({ method: "progress", params }) });
  client.asTask = async (call) => {
    const steps = [];
    for await (const step of client.experimental.tasks.callToolStream(call, undefined, { task: {} })) steps.push(step);
    return steps;
  };
  const requestInit = { headers: { Authorization: `Bearer ${process.env.TOKEN}` } };
  await client.connect(
    command.startsWith("http:")
      ? new StreamableHTTPClientTransport(new URL(command), { requestInit })
      : new StdioClientTransport({ command, args, env: process.env }),
  );
  for await (const line of require("node:readline").createInterface({ input: process.stdin })) {
    const [method, ...given] = JSON.parse(line);
    const outcome = await client[method](...given).then((result) => ({ result }), (error) => ({ error: error.message }));
    console.log(JSON.stringify({ ...outcome, heard: heard.splice(0) }));
  }
  await client.close();
}

main(process.argv.slice(2));
