import { meterD1 } from "./d1.ts";
import { meterLocalFetch } from "./outbound.ts";
import { meterImages } from "./production.ts";
import { meterKv, meterR2 } from "./stores.ts";
import { meterNamespace } from "./stubs.ts";

/** The local binding checks a message and drops it, so a copy goes to whatever stands in for a host. */
const copyingEmail = (binding: SendEmail): SendEmail => ({
  async send(message: EmailMessageBuilder) {
    const result = await binding.send(message);
    const headers = { "Content-Type": "application/json" };
    const body = JSON.stringify(message);
    const reply = await fetch("https://mailbox.test/", { method: "POST", headers, body });
    if (!reply.ok) throw new Error(await reply.text());
    return result;
  },
});

function meterBinding(name: string, value: unknown): unknown {
  if (name === "EMAIL") return copyingEmail(value as SendEmail);
  if (name === "IMAGES") return meterImages(value as ImagesBinding);
  if (name === "PUBLIC_NETWORK")
    return { fetch: meterLocalFetch((value as Fetcher).fetch.bind(value)) };
  switch (value?.constructor?.name) {
    case "D1Database":
      return meterD1(name, value as D1Database);
    case "KvNamespace":
      return meterKv(name, value as KVNamespace);
    case "R2Bucket":
      return meterR2(name, value as R2Bucket);
    case "DurableObjectNamespace":
      return meterNamespace(name, value as DurableObjectNamespace);
    default:
      return value;
  }
}

// The product may key a cache by `env` or a binding, so each keeps its identity.
const metered = new WeakMap<object, object>();

export function meterEnv<Env extends object>(env: Env): Env {
  if (!metered.has(env)) {
    const entries = Object.entries(env).map(([name, value]) => [name, meterBinding(name, value)]);
    metered.set(env, Object.fromEntries(entries));
  }
  return metered.get(env) as Env;
}
