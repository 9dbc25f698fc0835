import * as z from "zod";
import { SIGN_ON_LIMITS } from "./limits/sign-on.ts";

/** Stands for this server's own sign-in page where clients are given a list of providers. */
export const OWN_PROVIDER_ID = "password";

/** Secrets and tokens may cross plain HTTP only within one machine. */
export const providerUrl = z.string().refine((text) => {
  const url = URL.parse(text);
  if (url?.protocol !== "http:") return url?.protocol === "https:";
  return ["localhost", "127.0.0.1", "[::1]"].includes(url.hostname);
}, "Expected an https:// URL");

/** Issuers that differ by a last slash have the same discovery document, so they are one. */
export const issuerName = (url: string): string => url.replace(/\/$/, "");

const provider = z.strictObject({
  id: z
    .string()
    .regex(/^[\w-][\w.-]{0,63}$/, "Expected up to 64 letters, digits, dots, hyphens or underscores")
    .refine((id) => id !== OWN_PROVIDER_ID, "That ID is reserved"),
  name: z.string().min(1).max(100),
  issuer: providerUrl.transform(issuerName),
  client_id: z.string().min(1),
  client_secret: z.string().min(1).optional(),
  scope: z
    .string()
    .refine((scope) => scope.split(" ").includes("openid"), "Expected openid among the scopes")
    .default("openid profile"),
  brand: z.string().optional(),
  registration: z.enum(["token", "open", "closed"]).optional(),
  required_claims: z.record(z.string(), z.union([z.string(), z.boolean()])).default({}),
});

export type Provider = z.output<typeof provider>;

const providers = z
  .array(provider)
  .max(SIGN_ON_LIMITS.providers)
  .refine((list) => new Set(list.map(({ id }) => id)).size === list.length, "An ID is used twice");

function parseList(text: string): unknown {
  try {
    return text === "" ? [] : [JSON.parse(text) as unknown].flat();
  } catch {
    // The parser's message would quote the text, which holds secrets.
    return undefined;
  }
}

/** OpenID Connect providers, as JSON: a list of them, or one alone. */
export const providerList = z.string().transform((text, context): Provider[] => {
  const list = parseList(text);
  const { data, error } = providers.safeParse(list);
  if (data) return data;
  const { path = [], message = "" } = error.issues[0] ?? {};
  const [index, ...field] = path.map(String);
  const place = index === undefined ? [] : [`provider ${Number(index) + 1}`, ...field];
  context.addIssue(list ? [...place, message].join(": ") : "Expected a JSON list of providers");
  return z.NEVER;
});
