// @module-tag slow
// The parsers of the command line. No flag here names a host or a file, so nothing is looked up.
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { locate } from "../../../cli/client/connection.ts";
import { parseFlags, readRegistrations } from "../../../cli/commands/start-flags.ts";
import { formatKeyFile, parseKeyFile } from "../../../cli/import/signing-keys.ts";
import { FUZZING } from "../../support/fuzzing.ts";
import { textLike } from "../../support/odd-text.ts";

const settings = { seed: FUZZING.seed, numRuns: 200 * FUZZING.runs };
const timeout = 30_000 * FUZZING.runs;

/** A command prints its own refusals, which are plain Errors of one line. */
async function returnsOrRefuses(parse: () => unknown): Promise<void> {
  try {
    await parse();
  } catch (error) {
    expect(error).toMatchObject({ name: "Error", message: expect.stringMatching(/^[^\n]+$/) });
  }
}

test("flags", { timeout }, () => {
  const flag = (name: string, examples: string[]) =>
    textLike(examples).map((text) => `--${name}=${text}`);
  const flags = fc.oneof(
    flag("port", ["8008", "65535"]),
    flag("server-name", ["a.invalid:8448"]),
    flag("var", ["REGISTRATION=open", "MAX_UPLOAD_MB=10", `SETUP_TOKEN=${"ab".repeat(10)}`]),
    textLike(["--unknown=1", "8008"]),
  );
  const property = fc.asyncProperty(fc.array(flags, { maxLength: 2 }), (args) =>
    returnsOrRefuses(() => parseFlags(args, "/")),
  );
  return fc.assert(property, settings);
});

test("a signing key file", { timeout }, () => {
  const line = `ed25519 a_bc ${"A".repeat(43)}\n`;
  const property = fc.asyncProperty(textLike([line, line + line]), (text) =>
    returnsOrRefuses(() => {
      const keys = parseKeyFile(text, "The file");
      expect(parseKeyFile(keys.map(formatKeyFile).join(""), "The file")).toEqual(keys);
    }),
  );
  return fc.assert(property, settings);
});

test("a server's URL and token", { timeout }, () => {
  const urls = textLike(["https://a.invalid/b", "a.invalid:8008"]).filter(Boolean);
  const property = fc.asyncProperty(urls, textLike(["abc"]), (url, token) =>
    returnsOrRefuses(() => {
      const connection = locate({ url, token }, "/");
      expect(new URL(connection.url).origin).toBe(connection.url);
    }),
  );
  return fc.assert(property, settings);
});

test("a bridge's registration file, in each encoding", { timeout }, () => {
  const file = "id: a\nurl: null\nas_token: b\nhs_token: c\nsender_localpart: d\nnamespaces: {}\n";
  const read = (text: string, encoding: BufferEncoding) =>
    readRegistrations(["a.yaml"], () => Buffer.from(`\uFEFF${text}`, encoding));
  expect(read(file, "utf16le")).toEqual(read(file, "utf8"));
  const encodings = fc.constantFrom("utf8", "utf16le", "latin1");
  const property = fc.asyncProperty(textLike([file]), encodings, (text, encoding) =>
    returnsOrRefuses(() => read(text, encoding)),
  );
  return fc.assert(property, settings);
});
