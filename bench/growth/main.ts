import { parseArgs } from "node:util";
import "../../cli/toolchain/base64-polyfill.ts";
// deployment.ts must set the certificate authority to trust before anything loads Miniflare, which reads that only once.
import "./deployment.ts";
import { busyRoom } from "./busy-room.ts";
import { events } from "./events.ts";
import { history } from "./history.ts";
import { localMembers } from "./local-members.ts";
import { runCommand, runParts } from "./parts.ts";
import { remoteMembers } from "./remote-members.ts";
import { storage } from "./storage.ts";
import { strangers } from "./strangers.ts";
import { waiting } from "./waiting.ts";

const PARTS = {
  events,
  history,
  "remote-members": remoteMembers,
  "busy-room": busyRoom,
  "local-members": localMembers,
  strangers,
  storage,
  waiting,
};

const USAGE = `Usage: npm run bench:growth -- [options] [PART...]

Measures how Myelin's costs grow, and fails if one misses its target. docs/measurements/growth.md gives the method.

  PART         ${Object.keys(PARTS).join(", ")}; the default is all of them
  --minutes N  How long the clients of "waiting" wait (default 10)
  --events N   How many events the larger server of "history" holds (default 2000000)`;

async function main(): Promise<void> {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      minutes: { type: "string", default: "10" },
      events: { type: "string", default: "2000000" },
      help: { type: "boolean", short: "h" },
    },
  });
  if (values.help) return console.log(USAGE);
  const minutes = Number(values.minutes);
  if (!Number.isInteger(minutes) || minutes < 2)
    throw new Error("--minutes must be a whole number, and at least 2");
  const size = Number(values.events);
  if (!(size >= 200_000 && size % 50_000 === 0))
    throw new Error("--events must be a multiple of 50,000, and at least 200,000");
  await runParts(PARTS, positionals, { minutes, events: size });
}

await runCommand(main);
