import type { JSX } from "hono/jsx/jsx-runtime";
import * as z from "zod";
import type { Server } from "../../../core/server/server.ts";
import {
  createInvitations,
  deleteInvitation,
  MAX_INVITATIONS_AT_ONCE,
  newInvitationTokens,
} from "../../../features/operations/invitations.ts";
import { DAY_MS } from "../../../platform/durations.ts";
import { parseSetting } from "../../../platform/settings.ts";
import { notFound } from "../../../protocol/errors.ts";
import {
  findRegistrationTokens,
  pageRegistrationTokens,
  type RegistrationToken,
} from "../../../store/auth/registration-tokens.ts";
import { Field, Form, Id, Notice, Select } from "../../html/components.tsx";
import { invitationUrl, localUrl } from "../../html/locations.ts";
import { page } from "../../html/page.tsx";
import { QrCode } from "../../html/qr-code.tsx";
import { publicUrlOf } from "../../http/public-url.ts";
import { count } from "../../http/schemas.ts";
import { AUTO_JOIN_PATH } from "./auto-join.tsx";
import { consoleView, inConsole } from "./frame.tsx";
import { Action, Badge, Prose, Time } from "./parts.tsx";
import { listQuery, pageAt, PagedTable } from "./table.tsx";
import { typedText } from "./typed-ids.ts";

/** No token holds a comma. */
const urlOf = (...tokens: string[]): string =>
  localUrl("/admin/invitation", { token: tokens.join(",") });

function Status({ invitation }: { invitation: RegistrationToken }): JSX.Element {
  const { usesAllowed, completed, expiresAt } = invitation;
  if (usesAllowed !== null && completed >= usesAllowed) return <Badge>Used up</Badge>;
  if (expiresAt !== null && expiresAt <= Date.now()) return <Badge>Expired</Badge>;
  return <Badge kind="success">Open</Badge>;
}

const REGISTRATION_NOTES = {
  open: "Anybody can make an account here, with an invitation or without.",
  closed: "Registration is closed, so invitations do not work.",
  token: undefined,
};

function RegistrationNote({ server }: { server: Server }): JSX.Element | null {
  const note = REGISTRATION_NOTES[server.settings.REGISTRATION];
  return note ? (
    <Notice kind="warning">
      {note} <a href="/admin/setting?name=REGISTRATION">Change who may register</a>
    </Notice>
  ) : null;
}

const NewInvitation = ({ serverName }: { serverName: string }): JSX.Element => (
  <Form action="/admin/invitations">
    <div class="pair">
      <Select
        name="uses"
        label="For"
        value="1"
        options={[
          ["1", "One person"],
          ["5", "Up to 5 people"],
          ["25", "Up to 25 people"],
          ["", "Any number of people"],
        ]}
      />
      <Select
        name="days"
        label="Expires"
        value="7"
        options={[
          ["1", "In a day"],
          ["7", "In a week"],
          ["30", "In 30 days"],
          ["", "Never"],
        ]}
      />
      <Field
        name="links"
        label="Number of links"
        type="number"
        value="1"
        min={1}
        max={MAX_INVITATIONS_AT_ONCE}
      />
    </div>
    <Field
      name="rooms"
      label="More rooms"
      hint={
        <>
          Addresses such as <Id of={`#choir:${serverName}`} />, separated by commas. Whoever signs
          up joins these, and the <a href={AUTO_JOIN_PATH}>rooms for all new members</a>.
        </>
      }
      required={false}
      autocomplete="off"
    />
    <button>Create a link</button>
  </Form>
);

const OneLink = ({
  url,
  invitation,
}: {
  url: string;
  invitation: RegistrationToken;
}): JSX.Element => (
  <>
    <p>
      Send this link to whoever you are inviting, or let them scan it.{" "}
      <Status invitation={invitation} />
    </p>
    <pre class="copy">
      <Id of={url} />
    </pre>
    <QrCode of={url} label="The link as a QR code" />
    <p class="hint">An app that asks for a registration token needs only {invitation.token}.</p>
  </>
);

const ManyLinks = ({ urls }: { urls: string[] }): JSX.Element => (
  <>
    <p>Send a different link to each person or group. A click selects them all.</p>
    <pre class="copy lines">{urls.join("\n")}</pre>
  </>
);

export const invitationPages = [
  page({
    method: "GET",
    path: "/admin/invitations",
    ...inConsole("Invitations"),
    query: listQuery,
    handle: async ({ server, request, query: { from } }) =>
      consoleView(
        "Invitations",
        "Invitations",
        <>
          <RegistrationNote server={server} />
          <p class="muted">Whoever opens an invitation’s link can make an account.</p>
          <NewInvitation serverName={server.name} />
          <section>
            <PagedTable
              request={request}
              from={from}
              rows={await server.db.run(pageRegistrationTokens(pageAt(from)))}
              empty="There are no invitations yet."
              columns={{
                Invitation: ({ token, rooms }) => (
                  <>
                    <a href={urlOf(token)}>
                      <Id of={token} />
                    </a>
                    <Prose class="hint" of={rooms.join(", ")} />
                  </>
                ),
                Status: (invitation) => <Status invitation={invitation} />,
                Used: ({ completed, usesAllowed }) =>
                  `${completed} of ${usesAllowed ?? "any number"}`,
                Expires: ({ expiresAt }) => <Time at={expiresAt} />,
                "": ({ token }) => (
                  <Action url="/admin/invitation/delete" label="Delete" fields={{ token }} />
                ),
              }}
            />
          </section>
        </>,
      ),
  }),

  page({
    method: "POST",
    path: "/admin/invitations",
    ...inConsole("Invitations"),
    form: z.object({
      uses: count(1e9).optional(),
      days: count(36_500).optional(),
      links: z.coerce.number().int().min(1).max(MAX_INVITATIONS_AT_ONCE).default(1),
      rooms: typedText,
    }),
    async handle({ server, session, form: { uses, days, links, rooms } }) {
      const tokens = newInvitationTokens(links);
      await createInvitations(server, session, tokens, {
        usesAllowed: uses ?? null,
        expiresAt: days === undefined ? null : Date.now() + days * DAY_MS,
        rooms: parseSetting("AUTO_JOIN_ROOMS", rooms, "More rooms"),
      });
      const made = links === 1 ? "The invitation has" : `${links} invitations have`;
      return { redirect: urlOf(...tokens), done: `${made} been created.` };
    },
  }),

  page({
    method: "GET",
    path: "/admin/invitation",
    ...inConsole("Invitations"),
    query: z.object({ token: typedText }),
    async handle({ server, request, query: { token } }) {
      const tokens = token.split(",", MAX_INVITATIONS_AT_ONCE);
      const [first, ...others] = await server.db.run(findRegistrationTokens(tokens));
      if (!first) throw notFound("There is no such invitation. It may have been deleted");
      const linkTo = (invitation: RegistrationToken): string =>
        publicUrlOf(server, request) + invitationUrl(invitation.token);
      return consoleView(
        "Invitations",
        others.length > 0 ? "Invitation links" : "Invitation link",
        <>
          <RegistrationNote server={server} />
          {others.length > 0 ? (
            <ManyLinks urls={[first, ...others].map(linkTo)} />
          ) : (
            <OneLink url={linkTo(first)} invitation={first} />
          )}
          {first.rooms.length > 0 && (
            <p>
              <Prose of={`Whoever signs up also joins ${first.rooms.join(", ")}.`} />
            </p>
          )}
          <div class="buttons">
            <a class="button quiet" href="/admin/invitations">
              Back to invitations
            </a>
          </div>
        </>,
      );
    },
  }),

  page({
    method: "POST",
    path: "/admin/invitation/delete",
    ...inConsole("Invitations"),
    form: z.object({ token: z.string() }),
    async handle({ server, session, form }) {
      await deleteInvitation(server, session, form.token);
      return {
        redirect: "/admin/invitations",
        done: "The invitation has been deleted, and its link no longer works.",
      };
    },
  }),
];
