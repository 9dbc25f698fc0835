import type { JSX } from "hono/jsx/jsx-runtime";
import * as z from "zod";
import { describeSettings, type Setting, storeSettings } from "../../../features/admin/settings.ts";
import type { Server } from "../../../features/server.ts";
import { notFound } from "../../../protocol/errors.ts";
import { flag } from "../../schemas.ts";
import { Field, Form, Notice, Select, TextArea } from "../components.tsx";
import type { View } from "../layout.tsx";
import { localUrl } from "../locations.ts";
import { attempt, page } from "../page.tsx";
import { consoleView } from "./frame.tsx";
import { Action, Badge } from "./parts.tsx";
import { Table } from "./table.tsx";

const query = z.object({ name: z.string() });

const urlOf = ({ name }: Setting): string => localUrl("/admin/setting", { name });

async function requireSetting(server: Server, name: string): Promise<Setting> {
  const setting = (await describeSettings(server)).find((each) => each.name === name);
  if (!setting) throw notFound("There is no such setting");
  return setting;
}

function Value({ setting: { text, isSet } }: { setting: Setting }): JSX.Element {
  if (!isSet) return <span class="muted">not set</span>;
  return text === undefined ? <span class="muted">set, and secret</span> : <bdi>{text}</bdi>;
}

const SOURCES = {
  default: () => <Badge>Default</Badge>,
  stored: () => <Badge kind="success">Set here</Badge>,
  variable: () => <Badge kind="warning">Variable</Badge>,
};

function Input({ setting, typed }: { setting: Setting; typed?: string }): JSX.Element {
  const { text, choices } = setting;
  if (text === undefined) {
    return (
      <TextArea
        label="New value"
        hint="Once saved, it is never shown again."
        name="value"
        value={typed}
        class="code"
        autocomplete="off"
        spellcheck={false}
      />
    );
  }
  const shared = { label: "Value", name: "value", value: typed ?? text };
  return choices ? (
    <Select {...shared} options={choices.map((choice) => [choice, choice])} />
  ) : (
    <Field {...shared} required={false} autocomplete="off" />
  );
}

const settingView = (setting: Setting, typed?: string): View =>
  consoleView(
    "Settings",
    setting.name,
    <>
      <p>{setting.description}</p>
      {setting.source === "variable" ? (
        <Notice kind="warning">
          A variable or secret of the Worker sets this. Change it there, or remove it to edit the
          setting here.
        </Notice>
      ) : (
        <Form>
          <Input setting={setting} typed={typed} />
          <div class="buttons">
            <button>Save</button>
            <a class="button quiet" href="/admin/settings">
              Cancel
            </a>
          </div>
        </Form>
      )}
      {setting.source === "stored" && (
        <section>
          <Action url={urlOf(setting)} label="Go back to the default" fields={{ reset: "true" }} />
        </section>
      )}
    </>,
  );

export const settingsPages = [
  page({
    method: "GET",
    path: "/admin/settings",
    access: "console",
    query: z.object({ saved: z.string().optional() }),
    async handle({ server, query: { saved } }) {
      const settings = await describeSettings(server);
      const changed = settings.find(({ name }) => name === saved);
      return consoleView(
        "Settings",
        "Settings",
        <>
          {changed && <Notice kind="success">{changed.name} has been saved.</Notice>}
          <p class="muted">
            A change holds at once. A variable of the Worker overrides the setting of the same name.
          </p>
          <Table
            rows={settings}
            empty=""
            columns={{
              Setting: (setting) => (
                <>
                  <a href={urlOf(setting)}>{setting.name}</a>
                  <span class="hint">{setting.description}</span>
                </>
              ),
              Value: (setting) => <Value setting={setting} />,
              From: ({ source }) => SOURCES[source](),
            }}
          />
        </>,
      );
    },
  }),

  page({
    method: "GET",
    path: "/admin/setting",
    access: "console",
    recentSignIn: true,
    query,
    handle: async (call) => settingView(await requireSetting(call.server, call.query.name)),
  }),

  page({
    method: "POST",
    path: "/admin/setting",
    access: "console",
    recentSignIn: true,
    query,
    form: z.object({ value: z.string().default(""), reset: flag.default(false) }),
    async handle({ server, session, query: { name }, form: { value, reset } }) {
      const setting = await requireSetting(server, name);
      return attempt(settingView(setting, reset ? undefined : value), async () => {
        await storeSettings(server, session, { [setting.name]: reset ? undefined : value });
        return { redirect: localUrl("/admin/settings", { saved: name }) };
      });
    },
  }),
];
