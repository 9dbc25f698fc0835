import { readFileSync } from "node:fs";
import { cloudflareTest } from "@cloudflare/vitest-plugin";
import { defineProject } from "vitest/config";
import { unstable_readConfig as readConfig } from "wrangler";
import { FUZZING } from "../support/fuzzing.ts";

// The protocol core runs on the Worker's runtime, but needs neither the Worker nor its bindings.
const worker = readConfig({ config: `${import.meta.dirname}/../../wrangler.toml` });

/** Read here because the tests' runtime has no file system. */
function readStateResolutionVectors(testData) {
  const read = (path) =>
    JSON.parse(readFileSync(`${testData}/vectors/state-resolution/${path}`, "utf8"));
  const fixture = (name) => read(`fixtures/${name}`);
  return (testData ? read("cases.json") : []).map(({ pdus, states, ...rest }) => ({
    ...rest,
    pdus: pdus.flatMap(fixture),
    states: states?.map(fixture),
  }));
}

export default defineProject({
  root: import.meta.dirname,
  // Some parsers share a module with code that imports the migrations.
  assetsInclude: ["**/*.sql"],
  plugins: [
    cloudflareTest({
      miniflare: {
        compatibilityDate: worker.compatibility_date,
        compatibilityFlags: worker.compatibility_flags,
        cf: false,
      },
    }),
  ],
  test: {
    name: "protocol",
    isolate: false,
    // A group of its own, since the other projects set their number of workers.
    sequence: { groupOrder: 1 },
    testTimeout: 30_000 * FUZZING.runs,
    provide: {
      stateResolutionVectors: readStateResolutionVectors(process.env.MYELIN_TEST_DATA),
      fuzzing: FUZZING,
    },
  },
});
