import { createRequire } from "node:module";
import type { TestProject } from "vitest/node";
import type * as bundler from "../../cli/bundle.ts";

// Loaded by Node itself: the runner for global set-up has no `import.meta.resolve`.
const { bundle } = createRequire(import.meta.url)("../../cli/bundle.ts") as typeof bundler;

declare module "vitest" {
  interface ProvidedContext {
    bundle: bundler.Bundle;
  }
}

export default async function buildMeteredWorker(project: TestProject): Promise<void> {
  const build = async () =>
    project.provide("bundle", await bundle({ entry: "test/meter/worker.ts" }));
  project.onTestsRerun(build);
  await build();
}
