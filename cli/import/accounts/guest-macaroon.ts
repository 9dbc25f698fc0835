// Works out the access token that Synapse gave a guest, in version 1 of the macaroon format.
import { createHmac } from "node:crypto";

const LENGTH_DIGITS = 4;

const hmac = (key: Buffer | string, text: string): Buffer =>
  createHmac("sha256", key).update(text).digest();

/** A packet starts with its whole length in hexadecimal. */
function packet(name: string, value: Buffer | string): Buffer {
  const body = Buffer.concat([Buffer.from(`${name} `), Buffer.from(value), Buffer.from("\n")]);
  const length = (body.length + LENGTH_DIGITS).toString(16).padStart(LENGTH_DIGITS, "0");
  return Buffer.concat([Buffer.from(length), body]);
}

export function guestMacaroon(serverName: string, secret: string, userId: string): string {
  const identifier = "key";
  const caveats = ["gen = 1", "type = access", `user_id = ${userId}`, "guest = true"];
  let signature = hmac("macaroons-key-generator", secret);
  for (const text of [identifier, ...caveats]) signature = hmac(signature, text);
  return Buffer.concat([
    packet("location", serverName),
    packet("identifier", identifier),
    ...caveats.map((caveat) => packet("cid", caveat)),
    packet("signature", signature),
  ]).toString("base64url");
}
