import { randomBytes } from "node:crypto";
import sharp from "sharp";
import { expect } from "vitest";
import { ok } from "../../support/index.ts";

const UPLOAD = "/_matrix/media/v3/upload";
export const CREATE = "/_matrix/media/v1/create";
export const MEDIA = "/_matrix/client/v1/media";

/** Enough to be stored in two parts. */
export const LARGE = 5_500_000;

export const pathOf = (mxc) => mxc.slice("mxc:/".length);

type Sending = { type?: string | null; filename?: string; signal?: AbortSignal; headers?: object };

const sending = (
  raw,
  { type = "application/octet-stream", filename, signal, headers }: Sending = {},
) => ({
  raw,
  signal,
  query: { filename },
  headers: { "content-type": type, ...headers },
});

export const tryUpload = (user, raw, options?) =>
  user.post(UPLOAD, undefined, sending(raw, options));

export const upload = async (user, raw: unknown = randomBytes(20), options?) =>
  (await ok(tryUpload(user, raw, options))).content_uri;

export const create = async (user) => (await ok(user.post(CREATE))).content_uri;

export const fill = (user, mxc, raw, options?) =>
  user.put(UPLOAD + pathOf(mxc), undefined, sending(raw, options));

export const download = (user, mxc, query?, options?) =>
  user.get(`${MEDIA}/download${pathOf(mxc)}`, query, options);

export const thumbnail = (user, mxc, query) => user.get(`${MEDIA}/thumbnail${pathOf(mxc)}`, query);

/** A body with no Content-Length. */
export const streamOf = (bytes) => new Blob([bytes]).stream();

export async function expectFile(user, mxc, bytes) {
  const reply = await download(user, mxc);
  expect(reply.status).toBe(200);
  expect(reply.bytes.equals(bytes)).toBe(true);
}

export const keysIn = async (server) =>
  (await (await server.r2()).list()).objects.map(({ key }) => key);

/** All that is stored about media. */
export const holdings = async (server) => ({
  keys: await keysIn(server),
  media: await server.query("SELECT * FROM media"),
  content: await server.query("SELECT * FROM media_content"),
  usage: await server.query("SELECT * FROM media_usage"),
  loose: await server.query("SELECT * FROM loose_media_folders"),
});

/** Runs the cron sweep as though a long time had passed. */
export async function sweep(server) {
  await server.query("UPDATE loose_media_folders SET loose_since = 0");
  await server.runScheduled();
}

/** An image of one colour, different each time. */
export function image(width, height) {
  const [r, g, b] = randomBytes(3);
  return sharp({ create: { width, height, channels: 3, background: { r, g, b } } });
}

export async function describeImage({ bytes }) {
  const { format, width, height } = await sharp(bytes).metadata();
  return `${format} ${width}x${height}`;
}
