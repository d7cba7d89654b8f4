// The conformance suite cannot send a credential, so this adds one and changes nothing else. It prints its URL.
const http = require("node:http");

const relay = http.createServer((request, response) => {
  const headers = { ...request.headers, authorization: `Bearer ${process.env.TOKEN}` };
  const onward = http.request(process.argv[2], { method: request.method, headers, agent: false }, (answer) => {
    response.writeHead(answer.statusCode, answer.headers).flushHeaders();
    answer.on("error", () => response.destroy()).pipe(response);
  });
  request.pipe(onward).on("error", () => response.destroy());
  response.on("close", () => onward.destroy());
});
relay.listen(0, "127.0.0.1", () => console.log(JSON.stringify({ url: `http://127.0.0.1:${relay.address().port}/mcp` })));
