// https://spec.matrix.org/v1.19/appendices/#unpadded-base64

export const encodeBase64 = (bytes: Uint8Array): string => bytes.toBase64({ omitPadding: true });

export const encodeBase64Url = (bytes: Uint8Array): string =>
  bytes.toBase64({ alphabet: "base64url", omitPadding: true });

/** Reads either alphabet, padded or not. Gives `undefined` for anything else. */
export function decodeBase64(text: string): Uint8Array | undefined {
  try {
    return Uint8Array.fromBase64(text, { alphabet: /[-_]/.test(text) ? "base64url" : "base64" });
  } catch {
    return undefined;
  }
}
