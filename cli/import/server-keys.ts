// Other servers' public keys. Those of a server that has gone can be had nowhere else, and its events still need them.
import { parseJsonObject } from "../../src/protocol/json.ts";
import { type KeyDocument, verifyKeyDocument } from "../../src/protocol/server-keys.ts";
import { noteSavedKeys } from "../../src/store/federation/key-cache.ts";
import { saveKeyDocuments } from "../../src/store/federation/server-keys.ts";
import type { Converter } from "./frame/converter.ts";

interface KeyRow {
  server_name: string;
  ts_added_ms: number;
  key_json: string | Uint8Array;
}

function verify({ server_name, ts_added_ms, key_json }: KeyRow): KeyDocument | undefined {
  try {
    const json = parseJsonObject(Buffer.from(key_json).toString());
    return json.server_name === server_name ? verifyKeyDocument(json, ts_added_ms) : undefined;
  } catch {
    return undefined;
  }
}

export const serverKeys: Converter = {
  name: "Servers",
  async convert({ source, draft, report }) {
    const newestFirst = `SELECT server_name, ts_added_ms, key_json FROM server_keys_json
      ORDER BY ts_added_ms DESC`;
    for await (const rows of source.pages<KeyRow>(newestFirst)) {
      const documents = rows.flatMap((row) => {
        const document = verify(row);
        if (!document)
          report.leaveOut(
            "keys of other servers",
            "their signatures are not valid",
            row.server_name,
          );
        return document ?? [];
      });
      const names = [...new Set(documents.map(({ serverName }) => serverName))];
      // As with a notary's copies, an older document cannot undo what a newer one says.
      await draft.db.batch([
        saveKeyDocuments(documents, { firstHand: false }),
        noteSavedKeys(names, { forPastEvents: true }),
      ]);
    }
  },
};
