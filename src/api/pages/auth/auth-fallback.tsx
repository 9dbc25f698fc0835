// https://spec.matrix.org/v1.19/client-server-api/#fallback
import type { Child } from "hono/jsx";
import * as z from "zod";
import { isRecent } from "../../../features/auth/browser-sessions.ts";
import { findConfirmed, sendLink } from "../../../features/auth/email-links.ts";
import { passStage, requireChallenge } from "../../../features/auth/interactive-auth.ts";
import { checkPassword } from "../../../features/auth/login.ts";
import { requirePasswords } from "../../../features/auth/passwords.ts";
import { requireRegistrationToken } from "../../../features/auth/register.ts";
import { forbidden, type MatrixError, notFound } from "../../../protocol/errors.ts";
import type { OpenChallenge, PassedStage } from "../../../store/auth/auth-sessions.ts";
import { Field, Form, Identity, Notice } from "../../html/components.tsx";
import type { View } from "../../html/layout.tsx";
import { pathOf, signInUrl } from "../../html/locations.ts";
import { attempt, type Outcome, page } from "../../html/page.tsx";
import { AUTH_DONE_SCRIPT } from "../../html/scripts.ts";
import type { Call } from "../../http/route.ts";

const query = z.object({ session: z.string() });

const text = z.string().trim().default("");

const form = z.object({ password: z.string().default(""), token: text, email: text });

type Typed = z.output<typeof form>;

const notOnOffer = (): MatrixError => forbidden("That type of authentication is not on offer");

type Visit = Call<string, "visitor", undefined, z.output<typeof query>>;

interface StagePage {
  fields?: () => Child;
  /** The browser must have signed in recently, as the user who is being authenticated. */
  needsSignIn?: true;
  /**
   * Throws unless the form completes the stage. Returns whatever the original request needs from
   * it.
   */
  check?: (
    call: Visit & { form: Typed },
    challenge: OpenChallenge,
  ) => Promise<Omit<PassedStage, "type">>;
}

const EMAIL_PURPOSES = new Map<string, "register" | "reset">([
  ["register", "register"],
  ["reset-password", "reset"],
]);

const STAGE_PAGES = new Map<string, StagePage>([
  ["m.login.dummy", {}],
  ["m.login.sso", { needsSignIn: true }],
  [
    "m.login.password",
    {
      fields: () => (
        <Field label="Password" name="password" type="password" autocomplete="current-password" />
      ),
      async check({ server, form: { password }, address }, { userId }) {
        if (userId && (await checkPassword(server, "confirmation", { userId, password, address })))
          return {};
        throw forbidden("Wrong password");
      },
    },
  ],
  [
    "m.login.registration_token",
    {
      fields: () => <Field label="Registration token" name="token" autocomplete="off" />,
      async check({ server, form: { token }, address }) {
        await requireRegistrationToken(server, { token, address });
        return { token };
      },
    },
  ],
  [
    "m.login.email.identity",
    {
      fields: () => <Field label="Email address" name="email" autocomplete="email" />,
      // The session's ID serves as the client's secret, so sending the form again sends no more mail.
      async check({ server, form: { email }, query: { session }, address, request }, challenge) {
        const purpose = EMAIL_PURPOSES.get(challenge.purpose);
        if (!purpose) throw notOnOffer();
        const caller = { address, url: request.url };
        const sid = await sendLink(server, { purpose, email, caller, clientSecret: session });
        const credentials = { sid, client_secret: session };
        if (await findConfirmed(server, purpose, credentials))
          return { threepid_creds: credentials };
        throw forbidden("Open the link that we have emailed you, then confirm here again");
      },
    },
  ],
]);

const PURPOSES = new Map([
  ["register", "create an account"],
  ["add-address", "add an email address, which can then reset your password"],
  ["change-password", "change your password"],
  [
    "reset-password",
    "set a new password for your account. Go on only if you have just asked it to",
  ],
  ["deactivate", "deactivate your account for good"],
  ["delete-devices", "sign devices out of your account"],
  ["get-login-token", "sign another device in to your account"],
  ["replace-cross-signing-keys", "reset your encryption identity"],
]);

const stageView = ({ purpose, userId }: OpenChallenge, { fields }: StagePage): View => ({
  title: "Confirm this action",
  content: (
    <Form>
      {userId && <Identity userId={userId} />}
      <p>An app is asking to {PURPOSES.get(purpose) ?? "change your account"}.</p>
      {userId && (
        <Notice kind="warning">
          If you did not just ask for this, close this page: somebody else may be using your
          account.
        </Notice>
      )}
      {fields?.()}
      <button>Confirm</button>
    </Form>
  ),
});

async function withStage(
  { server, session, request, params, query: { session: sessionId } }: Visit,
  proceed: (type: string, stage: StagePage, challenge: OpenChallenge) => Outcome | Promise<Outcome>,
): Promise<Outcome> {
  const { type } = params as { type: string };
  if (type === "m.oauth") return { redirect: "/account/reset-identity" };
  const stage = STAGE_PAGES.get(type);
  if (!stage) throw notFound("There is no page for that type of authentication");
  if (type === "m.login.password") requirePasswords(server);
  const challenge = await requireChallenge(server, sessionId);
  if (stage.needsSignIn) {
    const { userId } = challenge;
    if (!userId) throw notOnOffer();
    const isSignedIn = session?.userId === userId && isRecent(session);
    if (!isSignedIn) return { redirect: signInUrl(pathOf(request), userId) };
  }
  return proceed(type, stage, challenge);
}

const fallback = {
  path: "/_matrix/client/v3/auth/:type/fallback/web",
  access: "visitor",
  query,
} as const;

export const authFallbackPages = [
  page({
    method: "GET",
    ...fallback,
    handle: (call) => withStage(call, (_, stage, challenge) => stageView(challenge, stage)),
  }),

  page({
    method: "POST",
    ...fallback,
    rate: "signUp",
    form,
    handle: (call) =>
      withStage(call, (type, stage, challenge) =>
        attempt(stageView(challenge, stage), async () => {
          const kept = await stage.check?.(call, challenge);
          await passStage(call.server, call.query.session, { ...kept, type });
          const content = <p>You can close this page and go back to your app.</p>;
          return { title: "Confirmed", content, script: AUTH_DONE_SCRIPT };
        }),
      ),
  }),
];
