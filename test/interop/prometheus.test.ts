import { spawnSync } from "node:child_process";
import { expect, onTestFinished, test } from "vitest";
import { bundle } from "../../cli/launcher/bundle.ts";
import { startRuntime } from "../../cli/launcher/runtime.ts";

const LAUNCHER_TOKEN = "myl_token-of-the-launcher";

function checkMetrics(input: string) {
  const { error, status, stderr } = spawnSync("promtool", ["check", "metrics"], { input });
  if (error) throw error;
  return { status, complaints: String(stderr) };
}

test("Prometheus's own promtool accepts the metrics", async () => {
  const vars = { SERVER_NAME: "localhost", TRUSTED_KEY_SERVERS: "", LAUNCHER_TOKEN };
  const { url, miniflare } = await startRuntime({ bundle: await bundle(), vars });
  onTestFinished(() => miniflare.dispose());
  const headers = { Authorization: `Bearer ${LAUNCHER_TOKEN}` };
  const metrics = await (await fetch(`${url}/_myelin/admin/v1/metrics`, { headers })).text();

  expect(metrics).toContain("\nmyelin_users 0\n");
  expect(checkMetrics(metrics)).toEqual({ status: 0, complaints: "" });
  expect(checkMetrics(metrics.replace("myelin_users 0", "myelin_users none")).status).not.toBe(0);
});
