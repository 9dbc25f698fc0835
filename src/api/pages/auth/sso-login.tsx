// https://spec.matrix.org/v1.19/client-server-api/#client-login-via-sso
import * as z from "zod";
import type { Server } from "../../../core/server/server.ts";
import { issueLoginToken } from "../../../features/auth/login-tokens.ts";
import { requireProvider } from "../../../features/auth/sso-provider.ts";
import { OWN_PROVIDER_ID } from "../../../platform/provider-settings.ts";
import { Form, Id, Identity, Notice } from "../../html/components.tsx";
import { localUrl, pathOf, signInUrl, signUpUrl } from "../../html/locations.ts";
import { type Outcome, page } from "../../html/page.tsx";
import { offersOAuth } from "../../http/issuer.ts";
import { sendToProvider } from "./sso-providers.tsx";

const MAX_REDIRECT_URL_LENGTH = 2048;

/** The entry for `m.login.sso` in the list of login flows, if there is a provider. */
export function ssoFlows({ settings }: Server, request: Request): object[] {
  const providers = settings.OIDC_PROVIDERS.map(({ id, name, brand }) => ({ id, name, brand }));
  if (providers.length === 0) return [];
  if (!offersOAuth(request)) return [{ type: "m.login.sso", identity_providers: providers }];
  return [
    {
      type: "m.login.sso",
      // A client that honours the preference shows no password field of its own.
      identity_providers: settings.PASSWORDS
        ? [...providers, { id: OWN_PROVIDER_ID, name: "Password" }]
        : providers,
      oauth_aware_preferred: true,
      "org.matrix.msc3824.delegated_oidc_compatibility": true,
    },
  ];
}

/** URL schemes that a browser handles itself, and that therefore belong to no app. */
const BROWSER_SCHEMES = /^(about|blob|data|file|filesystem|javascript|vbscript|view-source):$/;

const redirectUrl = z
  .string()
  .max(MAX_REDIRECT_URL_LENGTH)
  .refine((text) => {
    const url = URL.parse(text);
    return url !== null && !BROWSER_SCHEMES.test(url.protocol);
  }, "Expected the address of an app")
  .transform((text) => new URL(text));

const redirectQuery = z.object({
  redirectUrl,
  action: z.string().optional(),
  "org.matrix.msc3824.action": z.string().optional(),
});

const consentUrl = (app: URL): string => localUrl("/sign-on/consent", { redirectUrl: app.href });

function sendToOwnPages({ settings }: Server, query: z.output<typeof redirectQuery>): Outcome {
  const next = consentUrl(query.redirectUrl);
  const action = query.action ?? query["org.matrix.msc3824.action"];
  // A provider may admit new users whom the sign-up page would turn away.
  const signsUp = action === "register" && settings.REGISTRATION !== "closed";
  return { redirect: signsUp ? signUpUrl(next) : next, status: 302 };
}

const isWebsite = ({ protocol }: URL): boolean => protocol === "https:" || protocol === "http:";

/**
 * The part of a redirect URL that decides who receives it: a website's host, or an app's scheme.
 */
const nameOfApp = (app: URL): string => (isWebsite(app) ? app.host : app.protocol.slice(0, -1));

/**
 * Adds `loginToken` to the redirect URL, and leaves the app's own parameters as it spelled them.
 */
function withLoginToken(app: URL, token: string): string {
  const url = new URL(app);
  const kept = url.search
    .slice(1)
    .split("&")
    .filter((pair) => pair !== "" && !new URLSearchParams(pair).has("loginToken"));
  url.search = [...kept, `loginToken=${token}`].join("&");
  return url.href;
}

const consent = {
  path: "/sign-on/consent",
  access: "browser",
  recentSignIn: true,
  query: z.object({ redirectUrl }),
} as const;

export const clientLoginPages = [
  page({
    method: "GET",
    path: "/_matrix/client/v3/login/sso/redirect",
    access: "visitor",
    query: redirectQuery,
    handle: ({ server, query }) => sendToOwnPages(server, query),
  }),

  page({
    method: "GET",
    path: "/_matrix/client/v3/login/sso/redirect/:idpId",
    access: "visitor",
    rate: "sso",
    query: redirectQuery,
    handle({ params, query, ...call }) {
      const { idpId } = params as { idpId: string };
      if (idpId === OWN_PROVIDER_ID) return sendToOwnPages(call.server, query);
      const options = { next: consentUrl(query.redirectUrl), afresh: false };
      return sendToProvider(call, requireProvider(call.server, idpId), options);
    },
  }),

  page({
    method: "GET",
    ...consent,
    handle: ({ session, request, query: { redirectUrl: app } }) => ({
      title: "Allow access to your account?",
      formLeadsTo: isWebsite(app) ? app.protocol : undefined,
      content: (
        <Form>
          <Identity userId={session.userId}>
            <a href={signInUrl(pathOf(request))}>Use another account</a>
          </Identity>
          <p>
            {isWebsite(app) ? "The website" : "The app"}{" "}
            <strong>
              <Id of={nameOfApp(app)} />
            </strong>{" "}
            will be able to read and send your messages, and to change your account.
          </p>
          <Notice kind="warning">Allow this only if you have just started signing in to it.</Notice>
          <div class="buttons">
            <button>Allow</button>
            <a class="button quiet" href="/account">
              Cancel
            </a>
          </div>
        </Form>
      ),
    }),
  }),

  page({
    method: "POST",
    ...consent,
    async handle({ server, session, query: { redirectUrl: app } }) {
      const target = withLoginToken(app, await issueLoginToken(server, session));
      if (isWebsite(app)) return { redirect: target };
      // A phone opens an app only for a link that was tapped.
      const link = (
        <a class="button" href={target} autofocus>
          Return to the app
        </a>
      );
      return { title: "You’re signed in", content: link };
    },
  }),
];
