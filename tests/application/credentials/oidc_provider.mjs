// `node oidc_provider.mjs NODE_MODULES REDIRECT_URI` serves oidc-provider and prints its address.
import { createServer } from "node:http";

const [modules, redirect] = process.argv.slice(2);
const { default: Provider } = await import(`${modules}/oidc-provider/lib/index.js`);
const server = createServer().listen(0, "127.0.0.1", () => {
  const issuer = `http://127.0.0.1:${server.address().port}`;
  const provider = new Provider(issuer, {
    clients: [
      {
        client_id: "legate",
        client_secret: "MARKER client/secret+1",
        grant_types: ["authorization_code", "refresh_token", "client_credentials"],
        redirect_uris: [redirect],
      },
    ],
    claims: { openid: ["sub"], email: ["email"] },
    features: { clientCredentials: { enabled: true }, introspection: { enabled: true } },
    findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, email: `${sub}@a.test` }) }),
    pkce: { required: () => true },
    rotateRefreshToken: true,
  });
  server.on("request", provider.callback());
  console.log(issuer);
  console.info = () => {};
});
