// A server name with its ports, behind which a Synapse is replaced by Myelin.
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { newFolder } from "../../integration/backup/archives.ts";
import { myelin } from "../../launcher/command.ts";
import { ServerProcess } from "../../launcher/process.ts";
import { Link } from "../../peers/link.ts";
import { QUICK_RETRIES } from "../../peers/pair.ts";
import { freePort } from "../../peers/process.ts";
import { startSynapse, type SynapseOptions } from "../../peers/synapse.ts";
import { makeAuthority } from "../../support/authority.ts";

export type Site = Awaited<ReturnType<typeof startSite>>;

/** A folder with the certificates that the sites of one test share. */
export async function newAuthority(): Promise<string> {
  const folder = await newFolder();
  makeAuthority(folder);
  return folder;
}

export async function startSite(authority: string, options: SynapseOptions = {}) {
  const [ca, cert, key] = ["ca.crt", "server.crt", "server.key"].map((name) =>
    join(authority, name),
  );
  const port = await freePort();
  const link = await Link.to(port);
  onTestFinished(() => link.close());
  const name = link.serverName;
  const resources = [{ names: ["federation"] }];
  const config = {
    listeners: [{ port, bind_addresses: ["127.0.0.1"], type: "http", tls: true, resources }],
    tls_certificate_path: cert,
    tls_private_key_path: key,
    federation_custom_ca_list: [ca],
    federation: QUICK_RETRIES,
    caches: { sync_response_cache_duration: 0 },
    ...options.config,
  };
  const synapse = await startSynapse({ ...options, serverName: name, config });
  onTestFinished(async ({ task }) => {
    if (task.result?.state === "fail") console.error(`${name} logged:\n${await synapse.log()}`);
    await synapse.stop();
  });

  /** Stops Synapse, imports it, and starts Myelin at the same addresses. */
  async function move(flags: string[] = []) {
    await synapse.shutDown();
    const folder = await newFolder();
    const data = `--data=${join(folder, "data")}`;
    const file = join(synapse.directory, "homeserver.yaml");
    const outcome = await myelin(["import", file, data, `--scratch=${folder}`, ...flags]);
    expect(outcome).toMatchObject({ status: 0, stderr: "" });
    const server = await ServerProcess.start([
      data,
      `--port=${new URL(synapse.url).port}`,
      `--server-name=${name}`,
      `--federation-port=${port}`,
      `--tls-cert=${cert}`,
      `--tls-key=${key}`,
      `--ca=${ca}`,
      "--var=RATE_LIMITS=off",
      "--var=ALLOW_PRIVATE_ADDRESSES=true",
    ]);
    onTestFinished(async ({ task }) => {
      if (task.result?.state === "fail") console.error("Myelin logged:", server.output);
      await server.dispose();
    });
    return { server, report: outcome.stdout };
  }
  return { name, url: synapse.url, link, synapse, move };
}
