import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { bundle } from "../../cli/launcher/bundle.ts";
import { startRuntime } from "../../cli/launcher/runtime.ts";
import { SERVER_NAME } from "./day.ts";
import { World } from "./world.ts";

/** Runs a new server for as long as it is used. Unless `bare`, it is behind the timed meter. */
export async function withServer<Result>(
  use: (world: World) => Promise<Result>,
  { bare = false, folder = tmpdir() } = {},
): Promise<Result> {
  const dataDir = mkdtempSync(join(folder, "myelin-cost-"));
  const runtime = await startRuntime({
    bundle: await bundle({ entry: bare ? undefined : "test/meter/timed-worker.ts" }),
    dataDir,
    vars: {
      SERVER_NAME,
      REGISTRATION: "open",
      RATE_LIMITS: "off",
      TRUSTED_KEY_SERVERS: "",
      ALLOW_PRIVATE_ADDRESSES: "true",
    },
  });
  const world = new World(runtime.url, dataDir);
  try {
    return await use(world);
  } finally {
    world.close();
    await runtime.miniflare.dispose();
    rmSync(dataDir, { recursive: true, force: true });
  }
}
