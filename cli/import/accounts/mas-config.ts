// Reads the configuration of matrix-authentication-service (MAS), to which Synapse may leave signing in.
import fs from "node:fs";
import path from "node:path";
import {
  isSection,
  readText,
  readYaml,
  type Section,
  sectionOf,
  type SynapseConfig,
} from "../frame/config.ts";
import type { DatabasePlace } from "../frame/open-source.ts";
import { postgresConnection } from "../frame/postgres-options.ts";

/** Synapse still has the passwords and tokens from before MAS, and no longer takes them. */
export const REPLACED_BY_MAS = "matrix-authentication-service has taken their place";

export const delegatesSignIn = ({ options }: SynapseConfig): boolean =>
  [options.matrix_authentication_service, sectionOf(options.experimental_features).msc3861].some(
    (section) => sectionOf(section).enabled,
  );

/** Unlike Synapse, MAS merges its files at every depth, and joins their lists. */
function merge(earlier: unknown, later: unknown): unknown {
  if (Array.isArray(earlier) && Array.isArray(later)) return [earlier, later].flat();
  if (!isSection(earlier) || !isSection(later)) return later ?? earlier;
  const names = Object.keys({ ...earlier, ...later });
  return Object.fromEntries(names.map((name) => [name, merge(earlier[name], later[name])]));
}

export class MasConfig {
  readonly #synapse: SynapseConfig;
  readonly #options: unknown;

  constructor(synapse: SynapseConfig) {
    if (synapse.masFiles.length === 0) {
      throw new Error(
        "Synapse leaves its passwords and sessions to matrix-authentication-service. Name that program's configuration with --mas-config",
      );
    }
    this.#synapse = synapse;
    this.#options = synapse.masFiles.map(readYaml).reduce(merge);
    if (this.section("matrix").homeserver !== synapse.serverName) {
      throw new Error(
        `The matrix.homeserver in --mas-config is not ${synapse.serverName}. Name every file that this server's matrix-authentication-service is started with`,
      );
    }
  }

  section(name: string): Section {
    return sectionOf(sectionOf(this.#options)[name]);
  }

  /** The file that the option `NAME_file` names, if it is set. */
  #findFile(section: Section, name: string): string | undefined {
    const written = section[`${name}_file`];
    if (typeof written !== "string") return undefined;
    const beside = this.#synapse.masFiles.map((file) => path.resolve(path.dirname(file), written));
    return (
      beside.find((file) => fs.existsSync(file)) ?? this.#synapse.require(`${name}_file`, written)
    );
  }

  /** The option `name`, or the text of the file that `NAME_file` names. */
  secret(section: Section, name: string): string | undefined {
    const file = this.#findFile(section, name);
    return file ? readText(file).trim() : this.#synapse.secret(name, section);
  }

  /** Every byte of a pepper's file counts, a last line break too. */
  pepperOf(scheme: Section): Buffer {
    const file = this.#findFile(scheme, "secret");
    return file ? fs.readFileSync(file) : Buffer.from(this.secret(scheme, "secret") ?? "");
  }

  get database(): DatabasePlace {
    const options = this.section("database");
    const parameters = {
      dsn: options.uri,
      host: options.socket ?? options.host,
      port: options.port,
      user: options.username,
      password: this.secret(options, "password"),
      database: options.database,
      sslmode: options.ssl_mode,
      sslrootcert: this.#findFile(options, "ssl_ca"),
      sslcert: this.#findFile(options, "ssl_certificate"),
      sslkey: this.#findFile(options, "ssl_key"),
    };
    const given = Object.entries(parameters).filter(([, value]) => value !== undefined);
    return {
      engine: "postgres",
      connection: postgresConnection(this.#synapse, Object.fromEntries(given)),
    };
  }
}
