import { expect, inject, test } from "vitest";
import { checkPostQuantum } from "../../../cli/commands/post-quantum.ts";
import type { Finding } from "../../../src/features/operations/doctor/findings.ts";
import { myelin } from "../../launcher/command.ts";
import { type Server, slow, startServer } from "../../support/index.ts";
import { normalise, startEdge } from "./edge.ts";

test.each([
  [{ ecdhCurve: "X25519MLKEM768" }, "ok"],
  [{ ecdhCurve: "X25519:X25519MLKEM768" }, "ok"],
  [{ ecdhCurve: "X25519:P-256" }, "failed"],
  [{ maxVersion: "TLSv1.2" as const }, "failed"],
  [{ ecdhCurve: "P-521" }, "unknown"],
])("the handshake with a server that has %j is %s", async (tls, status) => {
  await using edge = await startEdge(() => "", tls);
  expect(await checkPostQuantum(edge.url)).toMatchObject({ status });
});

test("the handshake is unknown where nothing speaks TLS", async () => {
  await using edge = await startEdge(() => "");
  expect((await checkPostQuantum(edge.url.replace("http", "https"))).status).toBe("unknown");
});

test("the command examines a server from outside", slow, async () => {
  await using edge = await startEdge(() => server.url, {});
  await using classical = await startEdge(() => server.url, { ecdhCurve: "X25519:P-256" });
  const env = { MYELIN_SETUP_TOKEN: "k7-93hs81-0d2m-q5w8" };
  const vars = { SERVER_NAME: new URL(edge.url).host, SETUP_TOKEN: env.MYELIN_SETUP_TOKEN };
  const server: Server = await startServer({ vars: { ...vars, PUBLIC_URL: edge.url } });

  async function notOk(url: string, options = {}) {
    const { status, stdout } = await myelin(["doctor", "--json", "--url", url], options);
    const findings = (JSON.parse(stdout).findings as Finding[]).filter((f) => f.status !== "ok");
    return [status, ...findings.map((finding) => `${finding.check} ${finding.status}`)];
  }

  expect(await notOk(edge.url, { env })).toEqual([0]);
  expect(await notOk(classical.url)).toEqual([
    1,
    "bindings unknown",
    "migrations unknown",
    "signed_request unknown",
    "post_quantum failed",
  ]);

  edge.rule = normalise;
  expect(
    await myelin(["doctor", "--url", edge.url, "--ca", inject("tls").caFile], {
      env: { ...env, NODE_EXTRA_CA_CERTS: "" },
    }),
  ).toMatchObject({
    status: 1,
    stdout: expect.stringMatching(/failed +Signed requests\n.*\n +Fix: .*normalisation/),
  });

  edge.rule = () => new Response("Checking your browser", { status: 403 });
  expect(await notOk(edge.url, { env })).toEqual([1, "server failed"]);
});
