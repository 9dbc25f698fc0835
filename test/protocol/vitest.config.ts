import { cloudflareTest } from "@cloudflare/vitest-plugin";
import { defineProject } from "vitest/config";
import { unstable_readConfig as readConfig } from "wrangler";

// The protocol core runs on the Worker's runtime, but needs neither the Worker nor its bindings.
const worker = readConfig({ config: `${import.meta.dirname}/../../wrangler.toml` });

export default defineProject({
  root: import.meta.dirname,
  plugins: [
    cloudflareTest({
      miniflare: {
        compatibilityDate: worker.compatibility_date,
        compatibilityFlags: worker.compatibility_flags,
        cf: false,
      },
    }),
  ],
  test: { name: "protocol", isolate: false },
});
