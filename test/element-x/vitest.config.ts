import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    name: "element-x",
    root: `${import.meta.dirname}/../..`,
    include: ["test/element-x/*.test.ts"],
    testTimeout: 600_000,
    // The first build compiles the whole SDK.
    hookTimeout: 3_600_000,
  },
});
