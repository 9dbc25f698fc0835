import type { JSX } from "hono/jsx/jsx-runtime";
import { awaitsSetUp, setUpTokenProblem } from "../../../features/operations/set-up-token.ts";
import type { Settings } from "../../../platform/settings.ts";
import { ClientLinks } from "../../html/client-links.tsx";
import { Id, Notice } from "../../html/components.tsx";
import { redirectReply } from "../../html/layout.tsx";
import { page } from "../../html/page.tsx";

const REGISTRATION_ADVICE: Record<Settings["REGISTRATION"], string> = {
  open: "Anybody can create an account here.",
  token: "If you have no account, ask whoever runs this server for an invitation.",
  closed: "If you have no account, ask whoever runs this server to make one.",
};

const Help = ({ settings }: { settings: Settings }): JSX.Element => (
  <>
    {settings.SUPPORT_CONTACTS.length > 0 && (
      <p class="hint">
        This server is run by <Id of={settings.SUPPORT_CONTACTS.join(", ")} />.
      </p>
    )}
    <p class="links">
      <a href="/account">Your account</a>
      {settings.REGISTRATION === "open" && <a href="/account/sign-up">Create an account</a>}
      {settings.SUPPORT_PAGE && <a href={settings.SUPPORT_PAGE}>Help</a>}
      <a href="/admin">Admin console</a>
    </p>
  </>
);

export const homePage = page({
  method: "GET",
  path: "/",
  access: "visitor",
  whileUnnamed: () => redirectReply("/setup"),
  async handle({ server, request }) {
    const { env, name, settings } = server;
    // The launcher prints a link instead, with a token that nobody could type.
    const asksForToken = !env.LAUNCHER_TOKEN && !setUpTokenProblem(env) && (await awaitsSetUp(env));
    return {
      title: `Chat on ${name}`,
      heading: ["Chat on ", <Id of={name} />],
      content: (
        <>
          {asksForToken && (
            <Notice kind="warning">
              This server has no admin yet. If it is yours, <a href="/setup">set it up</a>.
            </Notice>
          )}
          <p>
            This is a <a href="https://matrix.org">Matrix</a> server. You use it through an app,
            such as Element. {REGISTRATION_ADVICE[settings.REGISTRATION]}
          </p>
          <ClientLinks server={server} request={request} />
          <Help settings={settings} />
        </>
      ),
    };
  },
});
