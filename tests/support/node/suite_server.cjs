// A server on the TypeScript SDK with all that the conformance suite asks for. With `http` it prints its URL.
const { randomUUID } = require("node:crypto");
const { Server } = require("@modelcontextprotocol/sdk/server/index.js");
const { StdioServerTransport } = require("@modelcontextprotocol/sdk/server/stdio.js");
const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");
const types = require("@modelcontextprotocol/sdk/types.js");

const text = (text) => ({ type: "text", text });
const image = { type: "image", data: "AAAA", mimeType: "image/png" };
const embedded = (uri) => ({ type: "resource", resource: { uri, mimeType: "text/plain", text: "inside" } });
const pause = () => new Promise((done) => setTimeout(done, 20));
const object = (properties) => ({ type: "object", properties });
const word = { type: "string" };
const titled = (...names) => names.map((name) => ({ const: name, title: name.toUpperCase() }));
const options = { type: "string", enum: ["option1", "option2"] };

async function elicit(call, properties) {
  const params = { message: "Fill this in", requestedSchema: object(properties) };
  return [text(JSON.stringify(await call.sendRequest({ method: "elicitation/create", params }, types.ElicitResultSchema)))];
}

async function thrice(call, method, params) {
  for (const step of [0, 1, 2]) await call.sendNotification({ method, params: params(step) }).then(pause);
  return [text("done")];
}

const tools = {
  test_simple_text: () => [text("plain")],
  test_image_content: () => [image],
  test_audio_content: () => [{ type: "audio", data: "AAAA", mimeType: "audio/wav" }],
  test_embedded_resource: () => [embedded("test://inside")],
  test_multiple_content_types: () => [text("all three"), image, embedded("test://inside")],
  test_error_handling: () => [text("it went wrong")],
  test_tool_with_logging: (call) => thrice(call, "notifications/message", (data) => ({ level: "info", data })),
  test_tool_with_progress: (call) =>
    thrice(call, "notifications/progress", (progress) => ({ progressToken: call._meta.progressToken, progress, total: 2 })),
  test_sampling: async (call, args) => {
    const params = { messages: [{ role: "user", content: text(args.prompt) }], maxTokens: 9 };
    return [(await call.sendRequest({ method: "sampling/createMessage", params }, types.CreateMessageResultSchema)).content];
  },
  test_elicitation: (call) => elicit(call, { username: word, email: word }),
  test_elicitation_sep1034_defaults: (call) =>
    elicit(call, {
      name: { type: "string", default: "John Doe" },
      age: { type: "integer", default: 30 },
      score: { type: "number", default: 95.5 },
      status: { type: "string", enum: ["active", "inactive"], default: "active" },
      verified: { type: "boolean", default: true },
    }),
  test_elicitation_sep1330_enums: (call) =>
    elicit(call, {
      untitledSingle: options,
      titledSingle: { type: "string", oneOf: titled("value1", "value2") },
      legacyEnum: { type: "string", enum: ["opt1"], enumNames: ["One"] },
      untitledMulti: { type: "array", items: options },
      titledMulti: { type: "array", items: { anyOf: titled("value1", "value2") } },
    }),
  json_schema_2020_12_tool: () => [text("fine")],
  test_reconnection: async (call) => {
    call.closeSSEStream?.();
    await pause();
    return [text("back again")];
  },
};
const schemas = {
  test_sampling: object({ prompt: word }),
  test_elicitation: object({ message: word }),
  json_schema_2020_12_tool: {
    $schema: "https://json-schema.org/draft/2020-12/schema",
    ...object({ address: { $ref: "#/$defs/address" } }),
    $defs: { address: object({ city: word }) },
    additionalProperties: false,
  },
};
const prompts = {
  test_simple_prompt: () => text("Say hello"),
  test_prompt_with_arguments: (args) => text(`${args.arg1} and ${args.arg2}`),
  test_prompt_with_embedded_resource: (args) => embedded(args.resourceUri),
  test_prompt_with_image: () => image,
};

function server() {
  const capabilities = { tools: {}, prompts: {}, resources: { subscribe: true }, completions: {}, logging: {} };
  const made = new Server({ name: "suite", version: "1" }, { capabilities });
  const named = (name) => ({ name, description: name });
  const handlers = {
    ListTools: () => ({ tools: Object.keys(tools).map((name) => ({ ...named(name), inputSchema: schemas[name] ?? object({}) })) }),
    CallTool: async ({ name, arguments: args }, call) => ({ content: await tools[name](call, args), isError: name === "test_error_handling" }),
    ListPrompts: () => ({ prompts: Object.keys(prompts).map(named) }),
    GetPrompt: ({ name, arguments: args }) => ({ messages: [{ role: "user", content: prompts[name](args) }] }),
    ListResources: () => ({ resources: ["static-text", "static-binary", "watched-resource"].map((name) => ({ name, uri: `test://${name}` })) }),
    ListResourceTemplates: () => ({ resourceTemplates: [{ name: "data", uriTemplate: "test://template/{id}/data" }] }),
    ReadResource: ({ uri }) => ({ contents: [{ uri, mimeType: "text/plain", ...(uri.endsWith("binary") ? { blob: "AAAA" } : { text: uri }) }] }),
    Subscribe: () => ({}),
    Unsubscribe: () => ({}),
    Complete: ({ argument }) => ({ completion: { values: [`${argument.value}ing`] } }),
  };
  for (const [name, handle] of Object.entries(handlers)) {
    made.setRequestHandler(types[`${name}RequestSchema`], (request, call) => handle(request.params, call));
  }
  return made;
}

function eventStore() {
  const events = [];
  return {
    storeEvent: async (stream, message) => String(events.push({ stream, message }) - 1),
    replayEventsAfter: async (last, { send }) => {
      const { stream } = events[last];
      for (const [id, event] of events.entries()) if (id > last && event.stream === stream) await send(String(id), event.message);
      return stream;
    },
  };
}

if (process.argv[2] === "http") {
  const sessions = new Map();
  const web = require("node:http").createServer(async (request, response) => {
    const { host, authorization, "mcp-session-id": id } = request.headers;
    if (!host.startsWith("127.0.0.1:")) return response.writeHead(403).end();
    if (process.env.WANTED && authorization !== process.env.WANTED) return response.writeHead(401).end();
    if (id && !sessions.has(id)) return response.writeHead(404).end();
    let transport = sessions.get(id);
    if (!transport) {
      const onsessioninitialized = (id) => sessions.set(id, transport);
      transport = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, onsessioninitialized, eventStore: eventStore(), retryInterval: 50 });
      await server().connect(transport);
    }
    await transport.handleRequest(request, response);
  });
  web.listen(Number(process.argv[3] ?? 0), "127.0.0.1", () => console.log(JSON.stringify({ url: `http://127.0.0.1:${web.address().port}/mcp` })));
} else {
  server().connect(new StdioServerTransport());
}
