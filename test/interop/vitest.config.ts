import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    name: "interop",
    root: `${import.meta.dirname}/../..`,
    include: ["test/interop/**/*.test.ts"],
    // Each file runs other people's servers or a browser, so two are load enough.
    maxWorkers: 2,
    testTimeout: 300_000,
    hookTimeout: 600_000,
    expect: { poll: { timeout: 60_000, interval: 50 } },
  },
});
