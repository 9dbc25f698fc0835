import { parseArgs } from "node:util";
import "../../cli/toolchain/base64-polyfill.ts";
// deployment.ts must set the certificate authority to trust before anything loads Miniflare, which reads that only once.
import "../growth/deployment.ts";
import { choose, runCommand, runParts } from "../growth/parts.ts";
import { calls } from "./calls.ts";
import { crowd, ROOM_SIZE } from "./crowd.ts";
import { SYNCS } from "./person.ts";

const PARTS = { calls, crowd };
const CHOICES = { both: [...SYNCS], classic: SYNCS.slice(0, 1), sliding: SYNCS.slice(1) };

const USAGE = `Usage: npm run bench:online -- [options] [PART...]

Measures how many people can be online, and fails if a figure misses its target. docs/measurements/online.md gives the method.

  PART         ${Object.keys(PARTS).join(", ")}; the default is both
  --sync NAME  ${Object.keys(CHOICES).join(", ")} (default both)
  --polls N    How many long-polls "crowd" holds (default 2000)
  --minutes N  For how long it measures them (default 10)
  --pace X     Their rate of messages, as a fraction of the workload's (default 0.1)`;

async function main(): Promise<void> {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      sync: { type: "string", default: "both" },
      polls: { type: "string", default: "2000" },
      minutes: { type: "string", default: "10" },
      pace: { type: "string", default: "0.1" },
      help: { type: "boolean", short: "h" },
    },
  });
  if (values.help) return console.log(USAGE);
  const [polls, minutes] = [Number(values.polls), Number(values.minutes)];
  if (!Number.isInteger(minutes) || minutes < 1)
    throw new Error("--minutes must be a whole number, and at least 1");
  if (!(polls > 0 && polls % ROOM_SIZE === 0))
    throw new Error(`--polls must be a multiple of ${ROOM_SIZE}`);
  const pace = Number(values.pace);
  if (!(pace > 0 && pace < Infinity)) throw new Error("--pace must be a number above 0");
  const options = { polls, minutes, pace, syncs: choose(CHOICES, values.sync) };
  await runParts(PARTS, positionals, options);
}

await runCommand(main);
