// Loads the `Server` that nearly every function takes, and caches it for the isolate.

import { type Env, locationHintFor, type Placement } from "../../platform/bindings.ts";
import { randomLetters, randomToken } from "../../platform/random.ts";
import type { Rate } from "../../platform/rate-limiter.ts";
import { digest } from "../../platform/secrets.ts";
import { resolveSettings, type Settings, withoutWrongEntries } from "../../platform/settings.ts";
import type { Appservice } from "../../protocol/appservices/appservice.ts";
import { invalidParam, MatrixError, unavailable } from "../../protocol/errors.ts";
import { isServerName } from "../../protocol/identifiers.ts";
import { type SigningKey, signingKeyFromSeed } from "../../protocol/signing.ts";
import { listRegistrations } from "../../store/appservices/registrations.ts";
import { Database, RolledBack, suggestsRollback } from "../../store/database/database.ts";
import { migrate } from "../../store/database/migrations.ts";
import type { Query } from "../../store/database/sql.ts";
import { highestPosition, readHead, takeRollbackSuspicion } from "../../store/database/stream.ts";
import { operatorOf } from "../../store/server/admin-log.ts";
import { listKeptEpochs } from "../../store/server/deployment.ts";
import { listRateOverrides } from "../../store/server/rate-overrides.ts";
import {
  findRegion,
  findServer,
  findSigningKey,
  findStampAndHead,
  initialiseServer,
  listStoredSettings,
  newSigningKey,
  type ServerRow,
  type StampAndHead,
} from "../../store/server/server.ts";
import { beginRecovery } from "./epoch.ts";
import { loadAppservices } from "./load-appservices.ts";
import { claimDatabase } from "./ownership.ts";
import { exchangePosition, reportPosition } from "./stream-head.ts";

/** This homeserver: who it is, how it is set, and its storage. */
export interface Server extends ServerRow, Placement {
  db: Database;
  signingKey: SigningKey;
  settings: Settings;
  /** A digest of the settings that are stored in D1. */
  settingsDigest: string;
  /** Whether this looks like a trial, which lets requests from its own machine register freely. */
  opensLocally: boolean;
  appservices: readonly Appservice[];
  /** Earlier epochs that ended in a rollback, which leaves objects as they were. */
  keptEpochs: readonly string[];
  /** Set if the request has an application service's token. */
  caller?: { appservice: Appservice; exemptFromLimits: boolean };
  /** By user ID, the rates of events that admins have set. A rate of 0 lifts all the user's limits. */
  rateOverrides: ReadonlyMap<string, Rate>;
  /** The user or the other server for whom the work is done. What it stores counts against them. */
  actor?: { id: string; hasNoQuotas?: boolean };
}

type Identity = Omit<Server, "env" | "db">;

/**
 * The cache holds a value and not a promise, since a promise dies with the request that made it.
 */
let cached: Identity | undefined;

/**
 * Returns the server from the isolate's cache. A Durable Object passes the `stamps` that its
 * callers saw, and reloads if one differs. So it learns of a change of settings without asking D1
 * each time.
 */
export async function openServer(env: Env, ...stamps: (string | undefined)[]): Promise<Server> {
  if (takeRollbackSuspicion()) cached = undefined;
  const held = cached && stampOf(cached);
  if (!cached || stamps.some((stamp) => stamp !== undefined && stamp !== held))
    cached = await reload(env);
  return { ...cached, env, db: new Database(env.DB, env.MEDIA) };
}

/** Does some work, and once more after a recovery if it finds that D1 has been rolled back. */
export async function withServer<Result>(
  env: Env,
  stamps: readonly string[],
  work: (server: Server) => Promise<Result>,
): Promise<Result> {
  const server = await openServer(env, ...stamps);
  try {
    return await work(server);
  } catch (error) {
    if (!suggestsRollback(error)) throw error;
    cached = undefined;
    return work(await openServer(env));
  }
}

/**
 * Returns the server with `id` as the user or remote server whose quotas the work counts against.
 */
export const actingFor = <Given extends Server>(
  server: Given,
  id: string,
  { hasNoQuotas }: { hasNoQuotas?: boolean } = {},
): Given => ({ ...server, actor: { id, hasNoQuotas } });

export const rateOverrideOf = ({ rateOverrides, actor }: Server): Rate | undefined =>
  actor && rateOverrides.get(actor.id);

export const isRateLimited = (server: Server): boolean =>
  server.settings.RATE_LIMITS === "on" &&
  !server.caller?.exemptFromLimits &&
  rateOverrideOf(server)?.perSecond !== 0;

/**
 * Whether the limits on invites and storage apply. An admin is exempt from these, but not from rate
 * limits.
 */
export const hasQuotas = (server: Server): boolean =>
  isRateLimited(server) && !server.actor?.hasNoQuotas;

/** Whether the to-device positions in a token of this epoch still stand for the same messages. */
export const keepsQueuesOf = ({ epoch, keptEpochs }: Server, given: string): boolean =>
  given === epoch || keptEpochs.includes(given);

/** A string that changes whenever the epoch or the server's configuration does. */
export const stampOf = ({ epoch, version }: Omit<StampAndHead, "head">): string =>
  `${epoch} ${version}`;

/**
 * Like the stamp, but it changes only with what a sync depends on. Any user can change the stamp by
 * setting a pusher, and that must not make everybody who is online read D1.
 */
export const syncStampOf = ({ epoch, settingsDigest }: Server): string =>
  `${epoch} ${settingsDigest}`;

/** The server with its current settings, checked in the same round trip that runs `query`. */
export const openCurrentServer = <Result>(
  env: Env,
  query: Query<Result>,
): Promise<{ server: Server; result: Result }> =>
  withServer(env, [], async (lastKnown) => {
    const [stored, result] = await lastKnown.db.batch([findStampAndHead(), query]);
    const server = await openServer(env, stampOf(stored));
    // A recovery may just have changed the answer, as when it logs a device out again.
    return { server, result: server.epoch === stored.epoch ? result : await server.db.run(query) };
  });

/** Begins a recovery for a caller that has detected a rollback of D1, and throws `RolledBack`. */
export async function reportRollback(server: Server): Promise<never> {
  await beginRecovery(server, operatorOf(server), NOTICED);
  cached = undefined;
  throw new RolledBack();
}

class NoNameYet extends MatrixError {}

const noNameYet = (): MatrixError =>
  new NoNameYet(
    unavailable("This server has no name yet. Open /setup in a browser, or set SERVER_NAME")
      .refusal,
  );

export const isNoNameYet = (error: unknown): boolean => error instanceof NoNameYet;

/** Gives the server its name and first key. It refuses if another name got there first. */
export async function nameServer(env: Env, name: string): Promise<Server> {
  if (!isServerName(name)) {
    throw invalidParam("A server name is a host name with an optional port, such as example.org");
  }
  const [, stored] = await new Database(env.DB).batch([initialise(name), findServer()]);
  if (stored?.name !== name) {
    throw invalidParam(`This server is named "${stored?.name}". A server name cannot change`);
  }
  return openServer(env, stampOf(stored));
}

const NOTICED = "Noticed a rollback, and began a recovery";
const TOOK_OVER = "Took the database over from another deployment";

/** A change of settings needs one read. A new epoch may mean a rollback, or a new owner. */
async function reload(env: Env): Promise<Identity> {
  const epoch = cached?.epoch;
  const identity = epoch === undefined ? undefined : await loadIdentity(env);
  if (identity && identity.epoch === epoch) return identity;
  cached = undefined;
  return openDatabase(env);
}

/** Claims the database, migrates it, and begins a recovery if it is not as it was left. */
async function openDatabase(env: Env): Promise<Identity> {
  const db = new Database(env.DB);
  const { tookOver, ...placement } = await claimDatabase(env);
  await Promise.all([migrate(db), exchangePosition(placement)]);
  const expected = highestPosition();
  const identity = await loadIdentity(env);
  if (!tookOver && identity.head >= expected) {
    // On a first start, no write has had this reported.
    if (expected === 0) await reportPosition(env);
    return identity;
  }
  const { epoch } = identity;
  await beginRecovery(
    { ...placement, db, epoch },
    operatorOf(identity),
    tookOver ? TOOK_OVER : NOTICED,
  );
  return loadIdentity(env);
}

async function loadIdentity(env: Env): Promise<Identity & { head: number }> {
  const name = configuredName(env);
  const { server, head, keptEpochs, key, stored, region, registrations, rateOverrides } =
    await new Database(env.DB).batch({
      server: findServer(),
      head: readHead(),
      keptEpochs: listKeptEpochs(),
      key: findSigningKey(),
      stored: listStoredSettings(),
      region: findRegion(),
      registrations: listRegistrations(),
      rateOverrides: listRateOverrides(),
    });
  if (!server && name !== undefined) {
    // Only a first start writes, since D1 repeats a read that fails on its way and never a write.
    await new Database(env.DB).run(initialise(name));
    return loadIdentity(env);
  }
  if (!server || !key) throw noNameYet();
  if (name !== undefined && name !== server.name) {
    throw unavailable(
      `This server's data belongs to "${server.name}", not "${name}". A server name cannot change`,
    );
  }
  const resolved = resolveSettings([env, withoutWrongEntries(stored)]);
  if ("problem" in resolved) throw unavailable(`Bad setting ${resolved.problem}`);
  return {
    ...server,
    head,
    keptEpochs,
    region: locationHintFor(region),
    signingKey: signingKeyFromSeed(server.name, key.keyId, key.seed),
    settings: resolved.settings,
    settingsDigest: digest(JSON.stringify(stored)),
    opensLocally:
      env.LOOPBACK_ONLY === "true" &&
      (env.REGISTRATION ?? stored.REGISTRATION) === undefined &&
      !resolved.settings.PUBLIC_URL,
    rateOverrides,
    appservices: loadAppservices(env, server.name, registrations),
  };
}

function configuredName(env: Env): string | undefined {
  const name = env.SERVER_NAME?.trim();
  if (!name) return undefined;
  if (isServerName(name)) return name;
  throw unavailable("SERVER_NAME must be a host name with an optional port, such as example.org");
}

const initialise = (name: string): Query<unknown> =>
  initialiseServer({ name, epoch: randomLetters(8), version: randomToken(9) }, newSigningKey());
