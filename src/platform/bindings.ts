import type { DelayObject } from "../objects/delay.ts";
import type { DeploymentObject } from "../objects/deployment.ts";
import type { JobObject } from "../objects/job.ts";
import type { JoinObject } from "../objects/join.ts";
import type { NotifierObject } from "../objects/notifier.ts";
import type { OutboxObject } from "../objects/outbox.ts";
import type { RendezvousObject } from "../objects/rendezvous.ts";
import type { RoomObject } from "../objects/room.ts";
import type { UserKeysObject } from "../objects/user-keys.ts";
import type { UserSyncObject } from "../objects/user-sync.ts";
import type { SettingName } from "./settings.ts";

/** What wrangler.toml binds, and the variables and secrets that an operator may add. */
export interface Env extends Partial<Record<SettingName, unknown>> {
  DB: D1Database;
  SEARCH: D1Database;
  KV: KVNamespace;
  MEDIA: R2Bucket;
  IMAGES?: ImagesBinding;
  EMAIL?: SendEmail;
  DELAYS: DurableObjectNamespace<DelayObject>;
  DEPLOYMENT: DurableObjectNamespace<DeploymentObject>;
  JOBS: DurableObjectNamespace<JobObject>;
  JOINS: DurableObjectNamespace<JoinObject>;
  NOTIFIERS: DurableObjectNamespace<NotifierObject>;
  OUTBOXES: DurableObjectNamespace<OutboxObject>;
  RENDEZVOUS: DurableObjectNamespace<RendezvousObject>;
  ROOMS: DurableObjectNamespace<RoomObject>;
  USER_KEYS: DurableObjectNamespace<UserKeysObject>;
  USER_SYNCS: DurableObjectNamespace<UserSyncObject>;
  SERVER_NAME?: string;
  /** The code with which this deployment takes over another one's storage. */
  TAKE_OVER?: string;
  /** Opens the first-run page. */
  SETUP_TOKEN?: string | number;
  /** Opens the page that lets an admin back in, for one use. */
  ADMIN_RESET_TOKEN?: string | number;
  /** Set by the launcher, so that the `myelin` command can act as an admin. */
  LAUNCHER_TOKEN?: string;
  /** Set to "true" by the launcher when it listens on loopback and was told of no proxy. */
  LOOPBACK_ONLY?: string;
  /** Set by the launcher to the registrations that `--appservice` names, as a JSON array. */
  LAUNCHER_BRIDGES?: string;
  /** Set by the launcher to the addresses and ranges that `--trusted-proxy` names. */
  LAUNCHER_PROXIES?: string;
  /**
   * Bound by the launcher, and so absent on Cloudflare. It is a `fetch` that refuses a public name
   * which resolves to a private address, to which Cloudflare's own has no route.
   */
  PUBLIC_NETWORK?: Fetcher;
}

/** The bindings and the location hint that are needed to get a Durable Object's stub. */
export interface Placement {
  env: Env;
  /** Where D1 is, if it has told us. */
  region: DurableObjectLocationHint | undefined;
}

const REGIONS: readonly DurableObjectLocationHint[] = [
  "wnam",
  "enam",
  "weur",
  "eeur",
  "apac",
  "oc",
];

export const locationHintFor = (d1Region: string | undefined): Placement["region"] =>
  REGIONS.find((region) => region === d1Region?.toLowerCase());

type ObjectBinding = {
  [Name in keyof Env]-?: Env[Name] extends { getByName: unknown } ? Name : never;
}[keyof Env];

/**
 * Gets a Durable Object's stub. All stubs come from here. An object stays where it was first
 * created, so the location hint asks for D1's region.
 */
export function objectStub<Binding extends ObjectBinding>(
  { env, region }: Placement,
  binding: Binding,
  name: string,
): ReturnType<Env[Binding]["getByName"]> {
  const stub = env[binding].getByName(name, region && { locationHint: region });
  return stub as ReturnType<Env[Binding]["getByName"]>;
}

/** Whether a call to an object failed because of load or a restart, and may work if repeated. */
export function isTransientObjectFailure(error: unknown): boolean {
  if (!(error instanceof Error)) return false;
  return ["retryable", "overloaded", "durableObjectReset"].some(
    (flag) => Reflect.get(error, flag) === true,
  );
}
