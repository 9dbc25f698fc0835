import { parseArgs, type ParseArgsOptionsConfig } from "node:util";
import { isInstalled } from "../toolchain/places.js";

/** What each command's file exports. */
export interface Command {
  /** Shown for `--help`, in which case `run` is not called. */
  help: string;
  /** Fails by throwing an Error whose message is one line. Paths start from `workingDir`. */
  run: (args: string[], workingDir: string) => Promise<void>;
}

/** Whether the user typed `npm start` in a clone, which changes the help and the working folder. */
export const underNpmStart = !isInstalled && process.env.npm_lifecycle_event === "start";

type Parsed<Options extends ParseArgsOptionsConfig> = ReturnType<
  typeof parseArgs<{ options: Options; allowPositionals: true }>
>;

/** Splits a command's arguments. Refuses an unknown flag, and one with an empty value. */
export function parseArguments<Options extends ParseArgsOptionsConfig>(
  command: string,
  args: string[],
  options: Options,
): Parsed<Options> {
  let parsed;
  try {
    parsed = parseArgs({ args, options, allowPositionals: true });
  } catch (cause) {
    const [reason = ""] = (cause as Error).message.split(/\.\s/);
    const help = underNpmStart ? "npm start -- --help" : `myelin ${command} --help`;
    throw new Error(`${printable(reason)}. See ${help}`, { cause });
  }
  const empty = Object.entries(parsed.values).find(([, value]) => value === "");
  if (empty) throw new Error(`--${empty[0]} needs a value`);
  return parsed;
}

export const megabytesOf = (bytes: number): string =>
  `${(bytes / 1e6).toLocaleString("en", { maximumSignificantDigits: 3 })} MB`;

/** Text from a server, without the characters that a terminal would take as instructions. */
export const printable = (text: string): string =>
  text.replaceAll(/[\p{Cc}\p{Bidi_C}]/gu, "\uFFFD");
