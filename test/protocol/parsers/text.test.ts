// Each parser of text returns or refuses in its own way, whatever it is given, and in good time.
import { describe, expect, test } from "vitest";
import { readBrowserToken } from "../../../src/api/http/cookie.ts";
import { checkEscapes, decodeBody, parseForm } from "../../../src/api/http/input.ts";
import { parseMxc } from "../../../src/api/http/media-fields.ts";
import { parseRange } from "../../../src/api/http/media-replies.ts";
import { parseAuthorisationRequest } from "../../../src/api/oauth/authorisation-request.ts";
import * as typedIds from "../../../src/api/pages/admin/typed-ids.ts";
import { parseRegistration } from "../../../src/core/server/appservice-registration.ts";
import { parseYaml } from "../../../src/core/server/appservice-yaml.ts";
import {
  parseSynapseNotificationsToken,
  parseSynapseThreadsToken,
  parseSynapseToken,
} from "../../../src/core/timeline/synapse-tokens.ts";
import * as tokens from "../../../src/core/timeline/tokens.ts";
import { parseLoginName, parseNewUsername } from "../../../src/features/auth/usernames.ts";
import { parsePart } from "../../../src/remote/rooms.ts";
import { summariseOEmbed } from "../../../src/features/media/oembed.ts";
import { summarisePage, type Summary } from "../../../src/features/media/open-graph.ts";
import { decodePage } from "../../../src/features/media/preview-charset.ts";
import { findBrokenRule } from "../../../src/features/oauth/redirect-uris.ts";
import { parseScope } from "../../../src/features/oauth/scope.ts";
import * as ranges from "../../../src/platform/address-ranges.ts";
import { networkOf } from "../../../src/platform/network.ts";
import {
  checkSetting,
  parseSetting,
  resolveSettings,
  SETTINGS,
} from "../../../src/platform/settings.ts";
import { compilePattern } from "../../../src/protocol/appservices/pattern.ts";
import { decodeBase64 } from "../../../src/protocol/base64.ts";
import { matchesWhole, matchesWords } from "../../../src/protocol/glob.ts";
import * as ids from "../../../src/protocol/identifiers.ts";
import { parseUntrustedJson } from "../../../src/protocol/json.ts";
import { contentDisposition, parseContentType } from "../../../src/protocol/media.ts";
import { parsePropertyPath } from "../../../src/protocol/property-paths.ts";
import { aclAllows } from "../../../src/protocol/server-acl.ts";
import { isServerPattern, matchesAnyServer } from "../../../src/protocol/server-patterns.ts";
import { canonicalEmail, isEmailAddress } from "../../../src/protocol/third-party.ts";
import { parseTerms, scoreOf } from "../../../src/protocol/words.ts";
import { parseXMatrix } from "../../../src/protocol/x-matrix.ts";
import { isPrivateHost } from "../../../src/remote/addresses.ts";
import { pumped, textLike } from "../../support/odd-text.ts";
import { holds, isLongRun, outcomeOf } from "./inputs.ts";

interface Parser {
  /** Also checks whatever is promised of the result. */
  parse: (text: string) => unknown;
  examples: string[];
  refusals?: string[];
  /** The most bytes that can reach it, if not as many as the headers of a request may take. */
  longest?: number;
}

const HEADER_BYTES = 128_000;
const EVENT_BYTES = 65_536;
const INVALID = ["M_INVALID_PARAM"];
const SERVER = { name: "example.org" } as never;
const SEARCH = { maxTokens: 64, shortestPrefix: 3 };
const LONG_TEXT = "a ".repeat(EVENT_BYTES / 2);

const REGISTRATION = String.raw`id: irc
url: "http://bridge.invalid:9000/"
as_token: &token abc
hs_token: *token
sender_localpart: bot
protocols: [irc]
namespaces:
  users:
    - { exclusive: true, regex: '@irc_[a-z]+\d*:.*' }
`;

const PAGE = `<meta charset="utf-8"><base href="/a/"><title>A &amp; B</title>
<meta property="og:image" content="b.png"><meta property="og:site_name" content="Site"><p>Text<br></p>
<link type="application/json+oembed" href="c"><main><h1>Head</h1><img src="d.png" width="99"></main>`;

function expectShortText(summary: Summary | undefined) {
  for (const value of Object.values(summary?.properties ?? {})) {
    expect(value.isWellFormed() && Array.from(value).length <= 501).toBe(true);
  }
}

const asHeader = (text: string) => text.replaceAll(/[^ -~]/g, "");

const PARSERS: Record<string, Parser> = {
  "sync token": { parse: tokens.parseSyncToken, examples: ["s1_ab_1_2_3_4_5"], refusals: INVALID },
  "Synapse's token": {
    parse: parseSynapseToken,
    examples: ["t4--17_1_2_3_4_5_6_7_8", "m5~1.7~2.9_1_2_m3~1.4_4_5_6_7_8_9"],
  },
  "Synapse's token for threads": { parse: parseSynapseThreadsToken, examples: ["12_530", "4_-17"] },
  "Synapse's token for notifications": { parse: parseSynapseNotificationsToken, examples: ["520"] },
  "sliding-sync token": { parse: tokens.parseSlidingToken, examples: ["p1_ab_1_2_3_4_5_cd_ef"] },
  "to-device token": {
    parse: tokens.parseToDeviceToken,
    examples: ["d1_ab_1_2"],
    refusals: INVALID,
  },
  "history token": {
    parse(text) {
      const { position, offset } = tokens.parseHistoryToken(text);
      expect([position, offset].every(Number.isSafeInteger)).toBe(true);
    },
    examples: ["h1_ab_10_-2", "s1_ab_1_2_3_4_5", "p1_ab_1_2_3_4_5_cd"],
    refusals: INVALID,
  },
  "X-Matrix": {
    parse: (text) =>
      expect(parseXMatrix(text).every(({ origin }) => ids.isServerName(origin))).toBe(true),
    examples: [String.raw`X-Matrix origin=a.invalid, key="ed25519:1" , sig="a\"b"`],
  },
  range: {
    parse(text) {
      const { offset = 0, length = 0 } = parseRange(text, 100) ?? {};
      expect(length === 0 || (offset >= 0 && length > 0 && offset + length <= 100)).toBe(true);
    },
    examples: ["bytes=10-20", "bytes=-5", "bytes=99-"],
  },
  "content type and file name": {
    parse(text) {
      const contentType = parseContentType(text, 255);
      const disposition = contentDisposition({ contentType, fileName: text.toWellFormed() });
      expect(`${contentType} ${disposition}`).toMatch(/^[ -~\xA0-\xFF]+$/);
    },
    examples: ['text/plain; charset="utf-8"', "résumé (1).pdf"],
    longest: 1024,
  },
  cookie: {
    parse: (text) =>
      readBrowserToken(new Request("https://a.invalid", { headers: { cookie: asHeader(text) } })),
    examples: ['a=b; __Host-myelin="to%6Ben"; c'],
  },
  form: { parse: parseForm, examples: ["a=1&b=%C3%A9+x&c="], refusals: INVALID, longest: 32_768 },
  path: {
    parse: (text) => checkEscapes(`https://a.invalid/${text}`),
    examples: ["rooms/%21a%3Ab/%C3%A9?a=%"],
    refusals: INVALID,
  },
  scope: {
    parse(text) {
      const scope = parseScope(text);
      expect(parseScope(scope.text)).toEqual(scope);
    },
    examples: ["openid urn:matrix:client:api:* urn:matrix:client:device:ABC"],
    refusals: ["invalid_scope"],
  },
  "redirect URI": {
    parse(text) {
      const client = { client_uri: "https://app.invalid/", application_type: "native" } as never;
      if (findBrokenRule(text, client)) return;
      const { protocol, hostname } = new URL(text);
      expect(`${protocol}${hostname}`).toMatch(
        /^(https:(.*\.)?app\.invalid|invalid\.app.*:|http:(localhost|127\.0\.0\.1|\[::1\]))$/,
      );
    },
    examples: ["https://a.app.invalid/back?a=b", "invalid.app:/back", "http://localhost/back"],
    longest: 8192,
  },
  "authorisation request": {
    parse: (text) =>
      parseAuthorisationRequest({ client: {}, parameters: parseForm(text) } as never),
    examples: [
      `response_type=code&code_challenge=${"a".repeat(43)}&code_challenge_method=S256&max_age=1&prompt=login&scope=urn:matrix:client:api:*+urn:matrix:client:device:A`,
    ],
    refusals: [...INVALID, "M_MISSING_PARAM", "invalid_scope", "unsupported_response_type"],
    longest: 16_384,
  },
  "email address": {
    parse(text) {
      if (!isEmailAddress(text)) return;
      const address = canonicalEmail(text);
      expect(address).toMatch(/^[^\s@,<>]+@[^\s@,<>]+$/);
      expect(canonicalEmail(address)).toBe(address);
    },
    examples: ["Strauß+a@Mail.invalid"],
    longest: 32_768,
  },
  "media ID": {
    parse: (text) =>
      expect(parseMxc({ serverName: "a.invalid", mediaId: text }).mediaId).toMatch(/^[\w-]+$/),
    examples: ["aB_1-2"],
    refusals: INVALID,
  },
  "part of a streamed reply": { parse: parsePart, examples: ['{"a":[1.0,"b"]}'] },
  JSON: {
    parse: (text) => parseUntrustedJson(text, 100),
    examples: [String.raw`{"a": [1.5, -0, "\ud83d\ude00", {"b": null}]}`],
    refusals: ["M_BAD_JSON", "M_NOT_JSON"],
  },
  base64: { parse: decodeBase64, examples: ["AQID+/8", "AQID-_8="] },
  identifiers: {
    parse(text) {
      const checks = [ids.isUserId, ids.isRoomId, ids.isEventId, ids.isRoomAlias, ids.isServerName];
      expect(checks.filter((check) => check(text)).length).toBeLessThan(2);
      if (ids.isUserId(text))
        expect(`@${ids.localpartOf(text)}:${ids.serverNameOf(text)}`).toBe(text);
      ids.isMxcUri(text);
    },
    examples: ["@a:b.invalid:8448", "!a:[2001:db8::1]", "#a:b.invalid", "$a", "mxc://a.invalid/b"],
  },
  username: {
    parse: (text) => expect(parseNewUsername(SERVER, text)).toBe(parseLoginName(SERVER, text)),
    examples: ["Alice.b_1"],
    refusals: ["M_INVALID_USERNAME", "M_USER_IN_USE"],
  },
  "login name": { parse: (text) => parseLoginName(SERVER, text), examples: ["@Alice:example.org"] },
  "network address": {
    parse: (text) => [networkOf(text), URL.canParse(text) && isPrivateHost(new URL(text))],
    examples: [
      "2001:db8::1",
      "https://[2001:db8::1]/",
      "https://192.0.2.1/",
      "https://a.invalid./",
    ],
    longest: 4096,
  },
  "server pattern": {
    parse: (text) => isServerPattern(text) && matchesAnyServer([text], "a.b.invalid:8448"),
    examples: ["*.invalid", "a.*.invalid.:08448"],
  },
  "server ACL": {
    parse: (text) => aclAllows({ allow: [text] }, `${"a".repeat(240)}.invalid`),
    examples: ["*a?*.invalid"],
    longest: EVENT_BYTES,
  },
  "push rule's glob": {
    parse: (text) => [matchesWhole(text, LONG_TEXT), matchesWords(text, LONG_TEXT)],
    examples: ["a*a ?*b"],
    longest: 5000,
  },
  "property path": { parse: parsePropertyPath, examples: [String.raw`content.m\.relates_to.a\\`] },
  "search query": {
    parse(text) {
      const found = parseTerms(text, SEARCH).flatMap((term) => term.tokens);
      expect(found.length).toBeLessThanOrEqual(SEARCH.maxTokens);
      // They are quoted in a query to the index.
      expect(found.join("")).not.toMatch(/["\s\0]/);
    },
    examples: ['Straße "café" OR 東京* 😀'],
    longest: 4000,
  },
  "searched text": {
    parse: (text) =>
      expect(scoreOf(parseTerms("cafe 東京", SEARCH), text)).toBeLessThanOrEqual(1000),
    examples: ["Un café à 東京"],
    longest: EVENT_BYTES,
  },
  "page to preview": {
    async parse(text) {
      const html = decodePage({ bytes: Buffer.from(text), contentType: "text/html" } as never);
      const { tagged, guessed } = await summarisePage(html, new URL("https://a.invalid/"));
      expectShortText(tagged);
      expectShortText(guessed);
    },
    examples: [PAGE],
  },
  "oEmbed to preview": {
    parse: async (text) =>
      expectShortText(await summariseOEmbed(text, new URL("https://a.invalid/"))),
    examples: ['{"type":"rich","title":"A &amp; B","thumbnail_url":"b.png","html":"<p>Text</p>"}'],
  },
  "bridge's pattern": {
    parse(text) {
      try {
        compilePattern(text);
      } catch (error) {
        expect(error).toBeInstanceOf(SyntaxError);
      }
    },
    examples: [String.raw`(?i)\A@(?P<a>[[:alpha:]\]]{,3})(?P=a)(?#note)\Z`],
    longest: 16_384,
  },
  "bridge's registration": {
    parse: (text) => parseRegistration(parseYaml(text)),
    examples: [REGISTRATION],
    refusals: INVALID,
    longest: 16_384,
  },
  "a request's body": {
    parse: (text) => decodeBody(Buffer.from(text, "latin1")),
    examples: ['{"a":"\u00C3\u00A9"}'],
    refusals: ["M_NOT_JSON"],
  },
  "a proxy's address or range": {
    parse(text) {
      const address = ranges.parseAddress(text);
      const range = ranges.parseRange(text);
      if (address) expect(ranges.isInRanges(address, [range!])).toBe(true);
    },
    examples: ["127.0.0.1", "10.0.0.0/8", "2001:db8::/32", "::ffff:127.0.0.1"],
  },
  "a room's ID in the console": {
    parse: (text) => expect(ids.isRoomId(typedIds.parseRoomId(text))).toBe(true),
    examples: ["!abc:a.invalid"],
    refusals: INVALID,
  },
  "a user in the console": {
    parse: (text) => expect(ids.isUserId(typedIds.parseUserId(SERVER, text))).toBe(true),
    examples: ["Ann", "@ann:a.invalid"],
    refusals: INVALID,
  },
  "a file's address in the console": {
    parse: typedIds.parseFileAddress,
    examples: ["mxc://a.invalid/abc"],
    refusals: INVALID,
  },
  "a list of servers in the console": {
    parse: (text) => parseSetting("FEDERATION_DENY_LIST", text),
    examples: [".a.invalid; b.invalid:8448"],
    refusals: INVALID,
    longest: 32_768,
  },
  settings: {
    parse(text) {
      for (const name of Object.keys(SETTINGS.shape)) {
        const { problem } = resolveSettings([{ [name]: text }]);
        expect(problem).toBe(checkSetting(name, text));
      }
    },
    examples: [
      ..."true 100 open https://a.invalid/ wss://a.invalid turn:a.invalid:3478".split(" "),
      "*.invalid, b.invalid:8448",
      "@a:b.invalid, a.b@c.invalid",
      '[{"id":"a","name":"A","issuer":"https://a.invalid/","client_id":"a"}]',
    ],
    longest: 32_768,
  },
};

/** Far more than linear work takes on a busy machine, and less than most that is quadratic. */
const PATIENCE_MS = 1500;

describe.each(Object.entries(PARSERS))("%s", (_, parser) => {
  const { parse, examples, refusals, longest = HEADER_BYTES } = parser;

  test("takes its examples, and returns or refuses whatever else", async () => {
    for (const example of examples) await parse(example);
    await holds(textLike(examples), (text) => outcomeOf(() => parse(text), refusals));
  });

  test("returns or refuses on the longest input", async () => {
    const finishes = async ({ text }: { text: () => string }) => {
      const start = performance.now();
      await outcomeOf(() => parse(text()), refusals);
      // Time is no test on a busy machine, so only a long run looks at it.
      if (isLongRun) expect(performance.now() - start).toBeLessThan(PATIENCE_MS);
    };
    await holds(pumped(examples, longest), finishes, 1);
  });
});
