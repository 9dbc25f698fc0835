import type { ClientConfig } from "pg";
import { PostgresSource } from "./postgres-source.ts";
import type { Source } from "./source.ts";
import { SqliteSource } from "./sqlite-source.ts";

export type DatabasePlace =
  | { engine: "sqlite"; file: string }
  | { engine: "postgres"; connection: ClientConfig };

/** Opens a database for reading only. Every later read sees it as it is now. */
export async function openSource(place: DatabasePlace): Promise<Source> {
  if (place.engine === "sqlite") {
    try {
      return new SqliteSource(place.file);
    } catch (cause) {
      const advice = "Check that it is Synapse's database, and that this user may read it";
      throw new Error(`Cannot read ${place.file}: ${(cause as Error).message}. ${advice}`, {
        cause,
      });
    }
  }
  const source = new PostgresSource(place.connection);
  await source.begin().catch(async (cause: NodeJS.ErrnoException) => {
    await source.close();
    throw new Error(
      `Cannot open ${source.label}: ${cause.message || cause.code}. Postgres must keep running, and be reachable from here with what the configuration says`,
      { cause },
    );
  });
  return source;
}
