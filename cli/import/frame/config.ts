// Reads Synapse's configuration as Synapse does, and finds the files that it names.
import fs from "node:fs";
import path from "node:path";
import { parseDocument, type Scalar, visit } from "yaml";
import { DAY_MS } from "../../../src/platform/durations.ts";
import { isServerName } from "../../../src/protocol/identifiers.ts";

export type Section = Record<string, unknown>;

export const isSection = (value: unknown): value is Section =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/** A nested part of the configuration, which is empty if it is absent. */
export const sectionOf = (value: unknown): Section => (isSection(value) ? value : {});

export const MILLISECONDS = {
  s: 1000,
  m: 60_000,
  h: 3_600_000,
  d: DAY_MS,
  w: 7 * DAY_MS,
  y: 365 * DAY_MS,
};

/** A size or a duration such as `50M` or `90d`, in whole units of `per`, rounded up. */
export function amountOf(
  value: unknown,
  suffixes: Record<string, number>,
  per: number,
): number | undefined {
  if (typeof value !== "string" && typeof value !== "number") return undefined;
  const text = String(value).replaceAll("_", "");
  const unit = suffixes[text.slice(-1)];
  return Math.ceil((unit ? Number(text.slice(0, -1)) * unit : Number(text)) / per);
}

export function readText(file: string): string {
  try {
    return fs.readFileSync(file, "utf8");
  } catch (cause) {
    const { code } = cause as NodeJS.ErrnoException;
    const advice = code === "EACCES" ? "Run this as the user that runs Synapse" : "Check the path";
    throw new Error(`Cannot read ${file}: ${code}. ${advice}`, { cause });
  }
}

/** The numbers that Python's YAML reader knows. To it, `0089` and `12e34` are text. */
const PYTHON_NUMBER =
  /^[-+]?(0[0-7_]*|0b[01_]+|0x[\da-fA-F_]+|[1-9][\d_:]*|[\d_:]*\.[\d_]*([eE][-+]\d+)?)$/;

/** Whether a value must stay as it is written, so that an unquoted secret is the one that Synapse has. */
function isText({ value, source = "" }: Scalar): boolean {
  if (typeof value === "boolean") return source.length === 1;
  return typeof value === "number" && !(PYTHON_NUMBER.test(source) && Math.abs(value) < 2 ** 53);
}

/** Synapse reads YAML 1.1, in which `yes` is true, and the last of two equal keys wins. */
export function readYaml(file: string): unknown {
  const text = readText(file).replaceAll(/\r\n?/g, "\n");
  try {
    const document = parseDocument(text, { version: "1.1", uniqueKeys: false });
    if (document.errors[0]) throw document.errors[0];
    visit(document, {
      Scalar(_, scalar) {
        if (isText(scalar)) scalar.value = scalar.source;
      },
    });
    return document.toJS();
  } catch (cause) {
    // The excerpt of the file that follows could show a secret.
    const [reason = ""] = (cause as Error).message.split(":\n");
    throw new Error(`${file} is not valid YAML: ${reason}`, { cause });
  }
}

export class SynapseConfig {
  readonly serverName: string;
  readonly files: string[];
  /** The configuration of matrix-authentication-service, if the operator named it. */
  readonly masFiles: string[];
  /** Every top-level option. A later file's option replaces an earlier file's whole. */
  readonly options: Section;
  readonly #workingDir: string;
  /** The folder of each configuration file, the last file's first. */
  readonly #folders: string[];

  constructor(files: string[], workingDir: string, masFiles: string[]) {
    this.options = Object.assign({}, ...files.map((file) => sectionOf(readYaml(file)))) as Section;
    this.files = files;
    this.masFiles = masFiles;
    this.#workingDir = workingDir;
    this.#folders = [...new Set(files.toReversed().map((file) => path.dirname(file)))];
    const name = this.options.server_name;
    if (typeof name !== "string") {
      throw new Error(
        "The configuration has no server_name. Name every file and folder that Synapse is started with, such as homeserver.yaml conf.d",
      );
    }
    if (!isServerName(name))
      throw new Error(
        `The server_name ${JSON.stringify(name)} is not a host name with an optional port`,
      );
    this.serverName = name;
  }

  /**
   * Finds a file or folder that the configuration names. Synapse takes a relative path from the
   * folder that it was started in, which is usually the configuration's. A path that is not there may
   * be a container's, so its end is then looked for beside the configuration.
   */
  find(written: string): string | undefined {
    const existing = (folders: string[], tail: string): string[] =>
      folders.map((folder) => path.resolve(folder, tail)).filter((file) => fs.existsSync(file));
    const exact = existing([...this.#folders, this.#workingDir], written);
    const [first, second] = new Set(exact.map((file) => fs.realpathSync(file)));
    if (second) {
      throw new Error(
        `${written} could be ${first} or ${second}. Give its full path in the configuration`,
      );
    }
    if (first || !path.isAbsolute(written)) return first;
    const parts = written.split("/").filter(Boolean);
    return parts.flatMap((_, start) => existing(this.#folders, parts.slice(start).join("/")))[0];
  }

  /** Like `find`, for a path that must exist. `option` is the option that names it. */
  require(option: string, written: unknown): string {
    const found = typeof written === "string" ? this.find(written) : undefined;
    if (found) return found;
    throw new Error(
      `${option} names ${String(written)}, which is not there. Run this in the folder that Synapse runs in, or correct the path in a copy of the configuration`,
    );
  }

  /** A secret that is given as the option `name`, or in the file that `NAME_path` names. */
  secret(name: string, section: Section = this.options): string | undefined {
    const [inline, file] = [section[name], section[`${name}_path`]];
    if (file) return readText(this.require(`${name}_path`, file)).trim();
    return typeof inline === "string" || typeof inline === "number" ? String(inline) : undefined;
  }
}

/** Each name is a file, or a folder whose `.yaml` files count in the order of their names. */
export function readConfig(
  names: string[],
  workingDir: string,
  masNames: string[] = [],
): SynapseConfig {
  const files = names.flatMap((name) => {
    const place = path.resolve(workingDir, name);
    if (!fs.statSync(place, { throwIfNoEntry: false })?.isDirectory()) return place;
    return fs
      .readdirSync(place)
      .toSorted()
      .map((entry) => path.join(place, entry))
      .filter(
        (file) => file.endsWith(".yaml") && fs.statSync(file, { throwIfNoEntry: false })?.isFile(),
      );
  });
  const masFiles = masNames.map((name) => path.resolve(workingDir, name));
  return new SynapseConfig(files, workingDir, masFiles);
}
