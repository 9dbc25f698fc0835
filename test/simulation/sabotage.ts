// Takes a safeguard out of a copy of the built Worker, to show that the simulation notices.
import fs from "node:fs";
import path from "node:path";
import type { Bundle } from "../../cli/bundle.ts";

export const SAFEGUARDS = {
  /** A commit lands whatever revision it was built on. */
  "commit-guard": { find: /guardRevision\(\w+, \w+\.revision\),/g, put: "" },
  /** A room that has lost its memory takes all of its commits to have been announced. */
  "announce-cursor": {
    find: /this\.#head = Math\.max\(this\.#head \?\? 0, \w+ \?\? 0\);/g,
    put: "$& for (const follower of this.#followers.values()) follower.cursor = this.#head;",
  },
};

export type Safeguard = keyof typeof SAFEGUARDS;

export function without(safeguard: Safeguard, bundle: Bundle, folder: string): Bundle {
  const { find, put } = SAFEGUARDS[safeguard];
  const code = fs.readFileSync(bundle.main, "utf8");
  if (code.match(find)?.length !== 1) throw new Error(`The bundle has no single ${find.source}`);
  fs.cpSync(path.dirname(bundle.main), folder, { recursive: true });
  const main = path.join(folder, path.basename(bundle.main));
  fs.writeFileSync(main, code.replace(find, put));
  return { ...bundle, main };
}
