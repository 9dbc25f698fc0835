#!/usr/bin/env node
// The `myelin` command, as npm installs it.
import path from "node:path";
import { isInstalled, projectRoot } from "./toolchain/places.js";
import { runWithToolchain } from "./toolchain/toolchain.js";

const loader = isInstalled
  ? ["--import", new URL("toolchain/strip-types.js", import.meta.url).href]
  : [];
// An import holds little, but V8 would let hundreds of megabytes of garbage gather, and spend dozens
// more on optimising the WebAssembly in Node. Some of these flags work only if Node starts with them.
const SMALL_HEAP =
  "--max-semi-space-size=2 --heap-growing-percent=20 --no-wasm-tier-up --no-wasm-dynamic-tiering";
const memory = process.argv[2] === "import" ? SMALL_HEAP.split(" ") : [];
const main = path.join(projectRoot, "cli", "main.ts");

await runWithToolchain(
  [
    "node",
    "--disable-warning=ExperimentalWarning",
    ...memory,
    ...loader,
    main,
    ...process.argv.slice(2),
  ],
  process.cwd(),
);
