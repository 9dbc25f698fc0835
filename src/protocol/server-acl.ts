// https://spec.matrix.org/v1.19/client-server-api/#server-access-control-lists-acls-for-rooms
import type { Json, JsonObject } from "./json.ts";

const IP_LITERAL = /^\[|^(?:\d+\.){3}\d+$/;

/** `content` is that of the room's `m.room.server_acl` event, if it has one. */
export function aclAllows(content: JsonObject | undefined, serverName: string): boolean {
  if (!content) return true;
  const host = serverName.replace(/:\d+$/, "").toLowerCase();
  if (content.allow_ip_literals === false && IP_LITERAL.test(host)) return false;
  return !isListed(content.deny, host) && isListed(content.allow, host);
}

const isListed = (globs: Json | undefined, host: string): boolean =>
  Array.isArray(globs) &&
  globs.some((glob) => typeof glob === "string" && matchesGlob(glob.toLowerCase(), host));

/** Goes back only to the latest `*`. A regular expression could take exponential time. */
export function matchesGlob(glob: string, text: string): boolean {
  let star = -1;
  let resumeAt = 0;
  let next = 0;
  for (let index = 0; index < text.length;) {
    if (glob[next] === "*") {
      star = next++;
      resumeAt = index;
    } else if (glob[next] === "?" || glob[next] === text[index]) {
      next++;
      index++;
    } else if (star >= 0) {
      next = star + 1;
      index = ++resumeAt;
    } else {
      return false;
    }
  }
  return /^\**$/.test(glob.slice(next));
}
