import type { Download } from "../../features/media/download.ts";
import { contentDisposition } from "../../protocol/media.ts";
import type { ByteRange } from "../../store/media/media-bucket.ts";
import { CORS_HEADERS, jsonReply } from "./replies.ts";

/** The sandbox keeps an uploaded page or SVG from running, or from acting as this origin. */
const MEDIA_HEADERS = {
  ...CORS_HEADERS,
  "Access-Control-Expose-Headers": "Content-Disposition, Content-Range, Accept-Ranges",
  "Content-Security-Policy":
    "sandbox; default-src 'none'; script-src 'none'; style-src 'unsafe-inline'; media-src 'self'; object-src 'self'",
  "Cross-Origin-Resource-Policy": "cross-origin",
  "X-Content-Type-Options": "nosniff",
  "Referrer-Policy": "no-referrer",
  "Cache-Control": "private, max-age=86400, immutable",
};

export function fileReply(file: Download, range?: ByteRange): Response {
  const headers = new Headers({
    ...MEDIA_HEADERS,
    "Content-Type": file.contentType,
    "Content-Disposition": contentDisposition(file),
    "Content-Length": String(range?.length ?? file.size),
  });
  if (range) {
    const last = range.offset + range.length - 1;
    headers.set("Content-Range", `bytes ${range.offset}-${last}/${file.size}`);
  }
  return new Response(file.body, { status: range ? 206 : 200, headers });
}

/** A file for one of this server's own pages, which a cookie admits to. */
export function pageFileReply(file: Download): Response {
  const reply = fileReply(file);
  reply.headers.set("Cross-Origin-Resource-Policy", "same-origin");
  reply.headers.set("Cache-Control", "no-store");
  return reply;
}

/**
 * Reads a request for one range. Anything else gets the whole file, as HTTP allows.
 * https://www.rfc-editor.org/rfc/rfc9110#name-range
 */
export function parseRange(header: string | null, size: number): ByteRange | undefined {
  const [, first = "", last = ""] = /^bytes=(\d*)-(\d*)$/i.exec(header ?? "") ?? [];
  if (size === 0 || (first === "" && last === "")) return undefined;
  if (first === "") {
    const length = Math.min(Number(last), size);
    return { offset: size - length, length };
  }
  if (last !== "" && Number(last) < Number(first)) return undefined;
  const end = last === "" ? size : Math.min(Number(last) + 1, size);
  return { offset: Number(first), length: Math.max(end - Number(first), 0) };
}

export function unsatisfiableRangeReply(size: number): Response {
  const reply = jsonReply({ errcode: "M_UNKNOWN", error: "The range is outside the file" }, 416);
  reply.headers.set("Content-Range", `bytes */${size}`);
  return reply;
}
