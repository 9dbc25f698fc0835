import { rotateKey } from "../../../features/operations/signing-keys.ts";
import { listOldKeys } from "../../../store/server/server.ts";
import { Id, Notice } from "../../html/components.tsx";
import { page } from "../../html/page.tsx";
import { confirmView, consoleView, inConsole } from "./frame.tsx";
import { Facts, Time } from "./parts.tsx";
import { Table } from "./table.tsx";

const PATH = "/admin/federation/key";

const rotation = {
  path: `${PATH}/rotate`,
  ...inConsole("Federation"),
  recentSignIn: true,
} as const;

export const signingKeyPages = [
  page({
    method: "GET",
    path: PATH,
    ...inConsole("Federation"),
    async handle({ server: { db, signingKey } }) {
      const old = await db.run(listOldKeys());
      return consoleView(
        "Federation",
        "Signing key",
        <>
          <p class="muted">
            Other servers check this server’s events and requests with its key. Rotate the key if it
            may have leaked, as in a backup.
          </p>
          <Facts of={{ Key: <Id of={signingKey.keyId} /> }} />
          <div class="buttons">
            <a class="button quiet" href={rotation.path}>
              Rotate the key
            </a>
          </div>
          <h2>Old keys</h2>
          <Table
            rows={old.toSorted((a, b) => b.expiredAt - a.expiredAt)}
            empty="This server has had no other key."
            columns={{
              Key: ({ keyId }) => <Id of={keyId} />,
              Expiry: ({ expiredAt }) => <Time at={expiredAt} />,
            }}
          />
        </>,
      );
    },
  }),

  page({
    method: "GET",
    ...rotation,
    handle: () =>
      confirmView("Federation", {
        title: "Rotate the signing key?",
        content: (
          <>
            <p>
              The server signs with a new key from now on. The present one stays published as an old
              key, so that earlier events can still be verified. Nobody is signed out.
            </p>
            <Notice kind="warning">
              Take a new backup afterwards. One from before now lacks the new key, so a server that
              was restored from it could not vouch for what that key signed.
            </Notice>
          </>
        ),
        button: "Rotate the key",
        cancelUrl: PATH,
      }),
  }),

  page({
    method: "POST",
    ...rotation,
    handle: async ({ server, session }) => ({
      redirect: PATH,
      done: `The server signs with ${await rotateKey(server, session)}.`,
    }),
  }),
];
