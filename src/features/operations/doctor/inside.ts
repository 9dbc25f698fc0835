import type { Server } from "../../../core/server/server.ts";
import type { Env } from "../../../platform/bindings.ts";
import { logFailure } from "../../../platform/log.ts";
import { Database } from "../../../store/database/database.ts";
import { compareSchema } from "../../../store/database/schema.ts";
import { findRegion } from "../../../store/server/server.ts";
import { failed, type Finding, ok, type Verdict, warning } from "./findings.ts";
import { examineHistory } from "./history.ts";

type Binding = {
  [Name in keyof Env]-?: Env[Name] extends object ? Name : never;
}[keyof Env];

/** Checks a namespace without calling an object, since any call would create one. */
const isNamespace = (namespace: Pick<DurableObjectNamespace, "idFromName">): unknown =>
  namespace.idFromName("doctor");

/** A harmless use of each binding that the server cannot do without. */
const BINDING_CHECKS: Record<Binding, (env: Env) => unknown> = {
  DB: (env) => new Database(env.DB).run(findRegion()),
  SEARCH: (env) => new Database(env.SEARCH).run(findRegion()),
  KV: (env) => env.KV.get("doctor"),
  MEDIA: (env) => env.MEDIA.head("doctor"),
  DELAYS: (env) => isNamespace(env.DELAYS),
  DEPLOYMENT: (env) => isNamespace(env.DEPLOYMENT),
  JOBS: (env) => isNamespace(env.JOBS),
  JOINS: (env) => isNamespace(env.JOINS),
  NOTIFIERS: (env) => isNamespace(env.NOTIFIERS),
  OUTBOXES: (env) => isNamespace(env.OUTBOXES),
  RENDEZVOUS: (env) => isNamespace(env.RENDEZVOUS),
  ROOMS: (env) => isNamespace(env.ROOMS),
  USER_KEYS: (env) => isNamespace(env.USER_KEYS),
  USER_SYNCS: (env) => isNamespace(env.USER_SYNCS),
};

async function findFault(env: Env, binding: Binding): Promise<string[]> {
  if (!env[binding]) return [`${binding} is missing.`];
  try {
    await BINDING_CHECKS[binding](env);
    return [];
  } catch (error) {
    logFailure("binding failed", error, { binding });
    return [`${binding} does not work.`];
  }
}

async function checkBindings(env: Env): Promise<Verdict> {
  const bindings = Object.keys(BINDING_CHECKS) as Binding[];
  const faults = (await Promise.all(bindings.map((binding) => findFault(env, binding)))).flat();
  if (faults.length > 0) {
    return failed(
      faults.join(" "),
      "Check that the resource exists, and that wrangler.toml binds it under that name, then deploy again. The Worker's log has any error.",
    );
  }
  if (env.IMAGES) return ok("D1, KV and R2 answer, and every class of Durable Object is bound.");
  return warning(
    "IMAGES is missing, so the server makes no thumbnails.",
    "Put the [images] binding back in wrangler.toml, and deploy again.",
  );
}

async function checkMigrations({ db }: Server): Promise<Verdict> {
  const { applied, pending, foreign, lostTables } = await db.run(compareSchema());
  if (pending.length > 0) {
    return failed(
      `The database lacks ${pending.join(", ")}.`,
      "Deploy again, or restart a local server. The Worker applies migrations as it starts.",
    );
  }
  if (lostTables.length > 0) {
    return failed(
      `These tables were made but are gone: ${lostTables.join(", ")}.`,
      "Take the database back with D1's Time Travel, or restore a backup into a new server.",
    );
  }
  if (foreign.length === 0) return ok(`All ${applied} migrations are applied.`);
  return failed(
    `The database has ${foreign.join(", ")}, which this version of Myelin does not know.`,
    "Deploy the later version that applied it.",
  );
}

/** The checks that only the Worker can make: of its bindings, its migrations and its moved history. */
export async function examineFromInside(server: Server): Promise<Finding[]> {
  const [bindings, migrations] = await Promise.all([
    checkBindings(server.env),
    checkMigrations(server),
  ]);
  return [
    { check: "bindings", ...bindings },
    { check: "migrations", ...migrations },
    ...([bindings, migrations].some(({ status }) => status === "failed")
      ? []
      : await examineHistory(server)),
  ];
}
