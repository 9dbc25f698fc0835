// Node declines to run TypeScript under node_modules. Stripping it here means that the package needs
// no build step, so it installs from git just as it does from an archive.
import fs from "node:fs";
import { registerHooks, stripTypeScriptTypes } from "node:module";

const root = new URL("..", import.meta.url).href;

registerHooks({
  load(url, context, next) {
    if (!url.startsWith(root) || !url.endsWith(".ts")) return next(url, context);
    const source = stripTypeScriptTypes(fs.readFileSync(new URL(url), "utf8"));
    return { format: "module", source, shortCircuit: true };
  },
});
