// Takes a safeguard out of a copy of the built Worker, to show that the simulation notices.
import fs from "node:fs";
import path from "node:path";
import type { Bundle } from "../../cli/launcher/bundle.ts";

const skipTo = (position: string): string =>
  `for (const cursor of this.#cursors.values()) cursor.position = ${position};`;

export const SAFEGUARDS = {
  /** A commit lands whatever revision it was built on. */
  "commit-guard": [{ find: /isAtRevision\(\w+, \w+\.revision\),/g, put: "sql`TRUE`," }],
  /** An instance announces only the commits that it saw land, whether a write or an alarm starts it. */
  "announce-cursor": [
    {
      find: /pending\.statements\.push\(this\.#wakes\.readWith\(.*\);/g,
      put: `$& if (this.#head === undefined) {
        const head = await (await this.#host.openServer()).db.run(readHead());
        ${skipTo("head")}
      }`,
    },
    {
      find: /this\.#head = Math\.max\(this\.#head \?\? 0, \w+ \?\? 0\);/g,
      put: `$& ${skipTo("this.#head")}`,
    },
  ],
  /** A sync takes a room's news even if it has missed what came before. */
  continuity: [{ find: /if \(\w+\.after > position\d*\) return void 0;/g, put: "" }],
  /** A move lands whatever has become of its events and segments since it read them. */
  "move-guard": [
    { find: /var guardLastSegmentKey = .*/g, put: "var guardLastSegmentKey = () => known(0);" },
    { find: /guardSegments\(oldSegments\),/g, put: "" },
    { find: /\.\.\.moves\d*\.map\(guardMove\),/g, put: "" },
  ],
  /** A logout, a refresh or a lock does not wake its user's syncs. Account data still does. */
  "pushed-revocation": [
    { find: /var wakeUsers = /g, put: "$& () => known(0); var wakeForAccountData = " },
    { find: /(var saveAccountData = [^;]*)wakeUsers\(/g, put: "$1wakeForAccountData(" },
  ],
  /** A kick or a redaction returns without waiting for its wakes, which take a second. */
  "awaited-wakes": [
    { find: /async untilWoken\(\) \{/g, put: "$& return true;" },
    { find: /: await (\w+\.wake\(.*\));/g, put: ": await scheduler.wait(1000).then(() => $1);" },
  ],
  /** Every signature is taken to be right. */
  signatures: [{ find: /function verifyBytes\(.*\) \{/g, put: "$& return true;" }],
  /** Neither an isolate nor a room remembers how far the stream has got. */
  "rollback-check": [
    { find: /highest = Math\.max\(highest, \w+\);/g, put: "" },
    { find: /if \(this\.#reached\?\.epoch !== \w+\)/g, put: "if (true)" },
  ],
};

export type Safeguard = keyof typeof SAFEGUARDS;

export function without(safeguard: Safeguard, bundle: Bundle, folder: string): Bundle {
  let code = fs.readFileSync(bundle.main, "utf8");
  for (const { find, put } of SAFEGUARDS[safeguard]) {
    if (code.match(find)?.length !== 1) throw new Error(`The bundle has no single ${find.source}`);
    code = code.replace(find, put);
  }
  fs.cpSync(path.dirname(bundle.main), folder, { recursive: true });
  const main = path.join(folder, path.basename(bundle.main));
  fs.writeFileSync(main, code);
  return { ...bundle, main };
}
