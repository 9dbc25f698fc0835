import type { JSX } from "hono/jsx/jsx-runtime";
import * as z from "zod";
import type { Server } from "../../../core/server/server.ts";
import {
  describeSettings,
  type Setting,
  storeSettings,
} from "../../../features/operations/settings.ts";
import { notFound } from "../../../protocol/errors.ts";
import { Field, Form, Hidden, Id, Notice, Select, TextArea } from "../../html/components.tsx";
import type { View } from "../../html/layout.tsx";
import { localUrl } from "../../html/locations.ts";
import { page } from "../../html/page.tsx";
import { flag } from "../../http/schemas.ts";
import { AUTO_JOIN_PATH } from "./auto-join.tsx";
import { consoleView, inConsole } from "./frame.tsx";
import { Action, Badge, Prose } from "./parts.tsx";
import {
  askAboutCacheSize,
  askAboutOverwriting,
  askAboutPasswords,
  askAboutRetention,
  hashOfSetting,
} from "./setting-confirmations.tsx";
import { Table } from "./table.tsx";
import { typedText } from "./typed-ids.ts";

const query = z.object({ name: typedText });

const urlOf = ({ name }: Setting): string => localUrl("/admin/setting", { name });

async function requireSetting(server: Server, name: string): Promise<Setting> {
  const setting = (await describeSettings(server)).find((each) => each.name === name);
  if (!setting) throw notFound("There is no such setting");
  return setting;
}

function Value({ setting: { text, isSet } }: { setting: Setting }): JSX.Element {
  if (!isSet) return <span class="muted">not set</span>;
  return text === undefined ? <span class="muted">set, and secret</span> : <Prose of={text} />;
}

const SOURCES = {
  default: () => <Badge>Default</Badge>,
  stored: () => <Badge kind="success">Set here</Badge>,
  variable: () => <Badge kind="warning">Variable</Badge>,
};

function Input({ setting }: { setting: Setting }): JSX.Element {
  const { text, choices } = setting;
  if (text === undefined) {
    return (
      <TextArea
        label="New value"
        hint="Once saved, it is never shown again."
        name="value"
        class="code"
        autocomplete="off"
        spellcheck={false}
      />
    );
  }
  const shared = { label: "Value", name: "value", value: text };
  return choices ? (
    <Select {...shared} options={choices.map((choice) => [choice, choice])} />
  ) : (
    <Field {...shared} required={false} autocomplete="off" />
  );
}

const settingView = (setting: Setting): View => ({
  heading: <Id of={setting.name} />,
  ...consoleView(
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
          <Hidden name="opened" value={hashOfSetting(setting)} />
          <Input setting={setting} />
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
  ),
});

export const settingsPages = [
  page({
    method: "GET",
    path: "/admin/settings",
    ...inConsole("Settings"),
    async handle({ server }) {
      const settings = await describeSettings(server);
      return consoleView(
        "Settings",
        "Settings",
        <>
          <p class="muted">
            A change holds at once. A variable of the Worker overrides the setting of the same name.
          </p>
          <Table
            rows={settings}
            empty=""
            columns={{
              Setting: (setting) => (
                <>
                  <a href={urlOf(setting)}>
                    <Id of={setting.name} />
                  </a>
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
    ...inConsole("Settings"),
    recentSignIn: true,
    query,
    handle: async (call) => settingView(await requireSetting(call.server, call.query.name)),
  }),

  page({
    method: "POST",
    path: "/admin/setting",
    ...inConsole("Settings"),
    recentSignIn: true,
    query,
    form: z.object({
      value: typedText,
      opened: z.string().optional(),
      confirmed: flag.default(false),
      reset: flag.default(false),
    }),
    async handle({ server, session, query: { name }, form: { value, opened, confirmed, reset } }) {
      const setting = await requireSetting(server, name);
      if (!reset && setting.source !== "variable") {
        const hasChanged = opened !== undefined && opened !== hashOfSetting(setting);
        if (hasChanged && value !== setting.text) return askAboutOverwriting(setting, value);
        const question =
          !confirmed &&
          (askAboutCacheSize(server, setting, value) ??
            (await askAboutPasswords(server, session, setting, value)) ??
            (await askAboutRetention(server, setting, value)));
        if (question) return question;
      }
      await storeSettings(server, session, { [setting.name]: reset ? undefined : value });
      const done = `${name} ${reset ? "is back at its default" : "has been saved"}.`;
      // That page says at once whether new members can get into the rooms.
      return { redirect: name === "AUTO_JOIN_ROOMS" ? AUTO_JOIN_PATH : "/admin/settings", done };
    },
  }),
];
