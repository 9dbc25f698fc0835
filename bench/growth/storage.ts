// What messages add to the databases, by their pages in use, after real sends.
import assert from "node:assert/strict";
import { Deployment, mapConcurrently } from "./deployment.ts";
import { type Findings, table, whole } from "./findings.ts";

const MESSAGES = 5000;
const ROOMS = 5;
const VOCABULARY = 5000;
const MOST_BYTES = 2000;
/** Message lengths. The second is about what the first takes once it is encrypted. */
const LENGTHS = [300, 900];
const SEARCH = "The search database";

const WORDS = Array.from({ length: VOCABULARY }, (_, rank) =>
  Math.random()
    .toString(36)
    .slice(2, 5 + (rank % 5)),
);

/** As in a language, a few words are common and most are rare. */
function prose(length: number): string {
  let text = "";
  while (text.length < length) text += `${WORDS[Math.floor(VOCABULARY ** Math.random()) - 1]} `;
  return text.slice(0, length);
}

/** The bytes of each table with its indexes, and of the search database as a whole. */
function readSizes(deployment: Deployment): Map<string, number> {
  const search = deployment.measureTables("progress").values();
  return deployment.measureTables().set(
    SEARCH,
    search.reduce((sum, bytes) => sum + bytes, 0),
  );
}

async function measureSizes(
  deployment: Deployment,
  messages: number,
): Promise<Map<string, number>> {
  await deployment.restart("metered");
  await deployment.command("runScheduled", "* * * * *");
  await deployment.settle();
  const inIndex = (sql: string): Promise<unknown> => deployment.query(sql, { binding: "SEARCH" });
  const volumes = await inIndex("SELECT name FROM sqlite_master WHERE name GLOB 'entries_*'");
  const [{ name }] = volumes as [{ name: string }];
  // Each room's name is indexed too.
  assert.deepEqual(await inIndex(`SELECT count(*) AS n FROM ${name}`), [{ n: messages + ROOMS }]);
  let sizes = new Map<string, number>();
  await deployment.restart("plain", () => (sizes = readSizes(deployment)));
  return sizes;
}

/** The bytes that each message adds. */
async function measureMessages(length: number): Promise<Map<string, number>> {
  await using deployment = await Deployment.start("plain");
  const senders = [];
  for (const host of await deployment.registerMany(ROOMS)) {
    const room = await host.createRoom();
    const guests = await deployment.registerMany(3);
    await mapConcurrently(guests, (guest) => guest.join(room));
    senders.push(...[host, ...guests].map((client) => ({ client, room })));
  }
  const before = await measureSizes(deployment, 0);
  for (let sent = 0; sent < MESSAGES; sent += senders.length)
    await mapConcurrently(senders, ({ client, room }) => client.send(room, prose(length)));
  const after = await measureSizes(deployment, MESSAGES);
  const added = [...after].map(
    ([name, bytes]) => [name, (bytes - (before.get(name) ?? 0)) / MESSAGES] as const,
  );
  return new Map(added.filter(([, bytes]) => bytes > 0));
}

export async function storage(): Promise<Findings> {
  const columns: Map<string, number>[] = [];
  for (const length of LENGTHS) columns.push(await measureMessages(length));
  const tables = [...new Set(columns.flatMap((column) => [...column.keys()]))].filter(
    (name) => name !== SEARCH,
  );
  const totals = columns.map((column) =>
    tables.reduce((sum, name) => sum + (column.get(name) ?? 0), 0),
  );
  const both = columns.map((column) => [...column.values()].reduce((sum, bytes) => sum + bytes, 0));
  const row = (name: string): string[] => columns.map((column) => whole(column.get(name) ?? 0));
  return {
    lines: table(
      ["Bytes for a message, with indexes", ...LENGTHS.map((length) => `Body of ${length} bytes`)],
      [
        ...tables.map((name) => [`\`${name}\``, ...row(name)]),
        ["The main database", ...totals.map(whole)],
        [SEARCH, ...row(SEARCH)],
        ["Both", ...both.map(whole)],
      ],
    ),
    misses: (both[0] ?? 0) > MOST_BYTES ? [`A message takes over ${MOST_BYTES} bytes`] : [],
  };
}
