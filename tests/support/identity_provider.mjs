// oidc-provider, with a sign-in page that loads nothing from elsewhere. Arguments: its module, and settings as JSON.
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

const { Provider } = await import(process.argv[2]);
const { clients, people, key } = JSON.parse(process.argv[3]);
const server = createServer();
await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
const issuer = `http://127.0.0.1:${server.address().port}`;

const provider = new Provider(issuer, {
  clients,
  jwks: { keys: [key] },
  claims: { email: ["email", "email_verified"], profile: ["groups"] },
  features: { devInteractions: { enabled: false } },
  pkce: { required: () => true },
  ttl: { IdToken: 60, AccessToken: 60, Grant: 600, Interaction: 600, Session: 600 },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...people[sub] }) }),
  renderError: (context, { error }) => (context.body = error),
  async loadExistingGrant({ oidc }) {
    const grant = new provider.Grant({ clientId: oidc.client.clientId, accountId: oidc.session.accountId });
    grant.addOIDCScope("openid email profile");
    await grant.save();
    return grant;
  },
});
const answer = provider.callback();

server.on("request", async (request, response) => {
  if (!request.url.startsWith("/interaction/")) return answer(request, response);
  if (request.method === "GET") {
    response.setHeader("content-type", "text/html");
    return response.end('<form method="post"><input name="login"><button>Log in</button></form>');
  }
  const accountId = new URLSearchParams(await text(request)).get("login");
  const result = accountId in people ? { login: { accountId }, consent: {} } : { error: "access_denied" };
  await provider.interactionFinished(request, response, result);
});
console.log(issuer);
