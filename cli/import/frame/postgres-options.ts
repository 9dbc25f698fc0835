// Reads a connection to Postgres as libpq does, which is how Synapse is configured.
import fs from "node:fs";
import type { ClientConfig } from "pg";
import { readText, type Section, type SynapseConfig } from "./config.ts";

/** Where Debian's libpq, and then everybody else's, looks for a socket when no host is given. */
const SOCKET_FOLDERS = ["/var/run/postgresql", "/tmp"];

/** https://www.postgresql.org/docs/current/libpq-connect.html#LIBPQ-CONNSTRING */
function parseDsn(dsn: string): Record<string, string> {
  const url =
    /^postgres(?:ql)?:\/\/(?:([^:@/]*)(?::([^@/]*))?@)?(\[.*?\]|[^:/?]*)(?::(\d*))?\/?([^?]*)\??(.*)$/;
  const [isUrl, user, password, host, port, dbname, query = ""] = url.exec(dsn) ?? [];
  if (!isUrl) {
    const pairs = dsn.matchAll(/(\w+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.|\S)*))/g);
    return Object.fromEntries(
      pairs.map(([, name, quoted, bare = ""]) => [
        name,
        (quoted ?? bare).replaceAll(/\\(.)/g, "$1"),
      ]),
    );
  }
  const parts = [
    ...Object.entries({ user, password, host: host?.replaceAll(/^\[|\]$/g, ""), port, dbname }),
    ...query.split("&").map((pair) => pair.split(/=(.*)/)),
  ];
  return Object.fromEntries(
    parts.flatMap(([name, value]) => (value ? [[name, decodeURIComponent(value)]] : [])),
  );
}

/** Turns libpq's parameters into the `pg` package's. */
export function postgresConnection(config: SynapseConfig, args: Section): ClientConfig {
  const given = Object.entries(args).filter(([, value]) => value !== null && value !== "");
  const { host, hostaddr, port, user, password, dbname, database, sslmode, options, ...rest } = {
    ...(typeof args.dsn === "string" && parseDsn(args.dsn)),
    ...Object.fromEntries(given.map(([name, value]) => [name, String(value)])),
  } as Record<string, string | undefined>;
  const read = (name: string): string | undefined =>
    rest[name] && rest[name] !== "system" ? readText(config.require(name, rest[name])) : undefined;
  const socketFolder = SOCKET_FOLDERS.find((folder) =>
    fs.existsSync(`${folder}/.s.PGSQL.${port ?? process.env.PGPORT ?? 5432}`),
  );
  const [ca, cert, key] = ["sslrootcert", "sslcert", "sslkey"].map(read);
  const ssl = {
    ca,
    cert,
    key,
    rejectUnauthorized: sslmode !== "require" || ca !== undefined,
    ...(sslmode !== "verify-full" && { checkServerIdentity: () => undefined }),
  };
  return {
    host: host ?? hostaddr ?? process.env.PGHOST ?? socketFolder,
    port: port ? Number(port) : undefined,
    user,
    password,
    database: database ?? dbname,
    options,
    ssl: /^(require|verify-)/.test(sslmode ?? "") ? ssl : undefined,
  };
}
