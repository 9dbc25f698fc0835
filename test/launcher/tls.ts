import { execFileSync } from "node:child_process";
import fs from "node:fs";
import https from "node:https";
import path from "node:path";
import { json } from "node:stream/consumers";

/** Gets JSON from a server that must present the certificate in `caFile`. */
export function getOverTls(url: string, caFile: string, headers = {}) {
  return new Promise((resolve, reject) => {
    https
      .get(url, { ca: fs.readFileSync(caFile), headers, agent: false }, (response) =>
        resolve(json(response)),
      )
      .on("error", reject);
  });
}

/** Writes a self-signed certificate for 127.0.0.1, and gives the paths of it and its key. */
export function makeCertificate(folder: string, name = "server") {
  const cert = path.join(folder, `${name}.crt`);
  const key = path.join(folder, `${name}.key`);
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
  const subject = ["-subj", `/CN=${name}`, "-addext", "subjectAltName=IP:127.0.0.1"];
  execFileSync("openssl", [...request.split(" "), ...subject, "-out", cert, "-keyout", key], {
    stdio: "pipe",
  });
  return { cert, key };
}
