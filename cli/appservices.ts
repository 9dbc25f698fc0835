import { parseRegistration } from "../src/features/bridges/registration.ts";
import { parseYaml } from "../src/features/bridges/yaml.ts";
import { BRIDGE_LIMITS } from "../src/platform/limits/bridges.ts";
import { findClash, type Registration } from "../src/protocol/bridges/bridge.ts";

/** Windows PowerShell writes redirected output as UTF-16. */
function decode(bytes: Uint8Array): string {
  const mark = Buffer.from(bytes.subarray(0, 2)).toString("hex");
  return new TextDecoder({ fffe: "utf-16le", feff: "utf-16be" }[mark] ?? "utf-8").decode(bytes);
}

/** Reads the files that `--appservice` names. A refusal's message is one line. */
export function readRegistrations(
  files: readonly string[],
  read: (file: string) => Uint8Array,
): Registration[] {
  if (files.length > BRIDGE_LIMITS.bridges) {
    throw new Error(`--appservice: a server may have ${BRIDGE_LIMITS.bridges} bridges`);
  }
  const accepted = new Map<string, Registration>();
  for (const file of files) {
    const registration = parse(file, decode(read(file)));
    for (const [earlier, other] of accepted) {
      const field = findClash(registration, other);
      if (field) throw new Error(`--appservice: ${file} has the same ${field} as ${earlier}`);
    }
    accepted.set(file, registration);
  }
  return [...accepted.values()];
}

function parse(file: string, source: string): Registration {
  try {
    return parseRegistration(parseYaml(source));
  } catch (cause) {
    throw new Error(`--appservice: ${file}: ${(cause as Error).message}`, { cause });
  }
}
