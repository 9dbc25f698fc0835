// Looks into the SEARCH database directly.
import { inflateRawSync } from "node:zlib";
import type { Json, Server } from "../../support/index.ts";

export const inIndex = (server: Server, sql: string, ...values: unknown[]): Promise<Json[]> =>
  server.meter.command("query", "SEARCH", sql, values);

export const listIndexTables = async (server: Server, glob: string): Promise<string[]> =>
  (
    await inIndex(
      server,
      "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB ?",
      glob,
    )
  ).map(({ name }) => name);

export const listVolumes = async (server: Server): Promise<string[]> =>
  (await listIndexTables(server, "entries_*")).map((name) => name.slice("entries_".length));

/** Adds up a count over the volumes. `from` gives the rows of one volume. */
async function countRows(server: Server, from: (volume: string) => string): Promise<number> {
  let total = 0;
  for (const volume of await listVolumes(server))
    total += (await inIndex(server, `SELECT count(*) AS n FROM ${from(volume)}`))[0].n;
  return total;
}

/** The messages in the index, or those that have a word. */
export const countIndexed = (server: Server, word?: string): Promise<number> =>
  countRows(server, (volume) => (word ? `words_${volume}('${word}')` : `entries_${volume}`));

/** Whether a word is in a block of text, or in the full-text pages, which outlast a plain delete. */
export async function isStored(server: Server, word: string): Promise<boolean> {
  for (const volume of await listVolumes(server)) {
    const blocks = await inIndex(server, `SELECT hex(packed) AS packed FROM texts_${volume}`);
    if (blocks.some(({ packed }) => inflateRawSync(Buffer.from(packed, "hex")).includes(word)))
      return true;
  }
  const pages = (volume: string) =>
    `words_${volume}_data WHERE instr(block, CAST('${word}' AS BLOB))`;
  return (await countRows(server, pages)) > 0;
}
