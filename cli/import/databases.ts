// Finds Synapse's databases in its configuration, and checks that an import can read them.
import { type Section, sectionOf, type SynapseConfig } from "./frame/config.ts";
import { type DatabasePlace, openSource } from "./frame/open-source.ts";
import { postgresConnection } from "./frame/postgres-options.ts";
import type { Source } from "./frame/source.ts";

/** The schemas from Synapse 1.100 to 1.163. */
const SCHEMAS = { oldest: 84, newest: 94 };

export interface Sources {
  source: Source;
  stateSource: Source;
}

/** The options of the database that holds one of Synapse's two stores. */
function findOptions({ options }: SynapseConfig, store: "main" | "state"): Section {
  const { database, databases, database_path: file } = options;
  if (!database && !databases && file) return { args: { database: file } };
  const found = (databases ? Object.values(sectionOf(databases)) : [database].filter(Boolean))
    .map(sectionOf)
    .find(({ data_stores: stores }) => !Array.isArray(stores) || stores.includes(store));
  if (found) return found;
  throw new Error(
    "The configuration names no database. Name every file and folder that Synapse is started with",
  );
}

export function findDatabase(config: SynapseConfig, store: "main" | "state"): DatabasePlace {
  const { name = "sqlite3", args } = findOptions(config, store);
  if (name === "psycopg2")
    return { engine: "postgres", connection: postgresConnection(config, sectionOf(args)) };
  if (name === "sqlite3")
    return { engine: "sqlite", file: config.require("database", sectionOf(args).database) };
  throw new Error(`The database's name is ${JSON.stringify(name)}. Expected sqlite3 or psycopg2`);
}

async function requireKnownSchema(source: Source): Promise<void> {
  if (!(await source.has("schema_version")))
    throw new Error(`Synapse has no tables in ${source.label}. Check the configuration's database`);
  const version = await source.count("SELECT version FROM schema_version");
  if (version < SCHEMAS.oldest) {
    throw new Error(
      `Synapse's database has schema ${version}, and an import needs at least ${SCHEMAS.oldest}. Upgrade Synapse, and run it until its background updates finish`,
    );
  }
  if (version > SCHEMAS.newest) {
    throw new Error(
      `Synapse's database has schema ${version}, and this release of Myelin knows those up to ${SCHEMAS.newest}. Upgrade Myelin`,
    );
  }
}

/** Opens the databases for as long as `use` takes. */
export async function withSources<Result>(
  config: SynapseConfig,
  use: (sources: Sources) => Promise<Result>,
): Promise<Result> {
  const isSplit =
    findOptions(config, "main") !== findOptions(config, "state") && !!config.options.databases;
  const source = await openSource(findDatabase(config, "main"));
  let stateSource = source;
  try {
    if (isSplit) stateSource = await openSource(findDatabase(config, "state"));
    await requireKnownSchema(source);
    return await use({ source, stateSource });
  } finally {
    for (const each of new Set([source, stateSource])) await each.close();
  }
}
