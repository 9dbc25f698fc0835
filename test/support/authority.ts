import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";

export interface Tls {
  /** The path of the authority's certificate. */
  caFile: string;
  /** PEM text, for `localhost` and 127.0.0.1. */
  cert: string;
  key: string;
}

/** Makes a certificate authority in `folder`, and has it issue one certificate. */
export function makeAuthority(folder: string): Tls {
  const request = (options: string) => {
    const common = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 7";
    execFileSync("openssl", `${common} ${options}`.split(" "), { cwd: folder, stdio: "pipe" });
  };
  request(
    "-subj /CN=myelin-tests -addext keyUsage=critical,keyCertSign -out ca.crt -keyout ca.key",
  );
  request(
    "-subj /CN=localhost -CA ca.crt -CAkey ca.key -out server.crt -keyout server.key " +
      "-addext subjectAltName=DNS:localhost,IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
  );
  const read = (name: string) => fs.readFileSync(path.join(folder, name), "utf8");
  return { caFile: path.join(folder, "ca.crt"), cert: read("server.crt"), key: read("server.key") };
}

/** Node and Miniflare read this variable as they start, so it affects only later processes. */
export function trustInChildren({ caFile }: Tls): void {
  const inherited = process.env.NODE_EXTRA_CA_CERTS;
  const files = inherited && fs.existsSync(inherited) ? [inherited, caFile] : [caFile];
  const trusted = path.join(path.dirname(caFile), "trusted.pem");
  fs.writeFileSync(trusted, files.map((file) => fs.readFileSync(file, "utf8")).join("\n"));
  process.env.NODE_EXTRA_CA_CERTS = trusted;
}
