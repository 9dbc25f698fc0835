import type { JSX } from "hono/jsx/jsx-runtime";
import * as z from "zod";
import { removeDevices, renameDevice, requireDevice } from "../../../features/auth/devices.ts";
import { type Device, listDevices } from "../../../store/users/devices.ts";
import { Field, Form, Id, Notice } from "../../html/components.tsx";
import { localUrl } from "../../html/locations.ts";
import { type Outcome, page } from "../../html/page.tsx";
import { deviceName } from "../../http/account-fields.ts";
import type { Call } from "../../http/route.ts";
import { accountView, Confirm, Row } from "./frame.tsx";

/** A device ID may be `..`, so it cannot go in a path. */
const query = z.object({ device_id: z.string().optional() });

const urlOf = ({ deviceId }: Device, path = "/account/device"): string =>
  localUrl(path, { device_id: deviceId });

const nameOf = ({ displayName }: Device): string => displayName || "Unnamed device";

/** When a device was last used, as a relative time: the reader's time zone is not known. */
function lastActive({ lastSeenAt }: Device): string {
  if (lastSeenAt === null) return "never";
  const hours = Math.floor((Date.now() - lastSeenAt) / 3_600_000);
  if (hours < 1) return "in the last hour";
  const format = new Intl.RelativeTimeFormat("en-GB");
  return hours < 48 ? format.format(-hours, "hour") : format.format(-Math.floor(hours / 24), "day");
}

const Details = ({ device }: { device: Device }): JSX.Element => (
  <dl>
    <dt>Name</dt>
    <dd>
      <bdi>{nameOf(device)}</bdi>
    </dd>
    <dt>Device ID</dt>
    <dd>
      <Id of={device.deviceId} />
    </dd>
    <dt>Last active</dt>
    <dd>{lastActive(device)}</dd>
    <dt>IP address</dt>
    <dd>
      <Id of={device.lastSeenAddress ?? "unknown"} />
    </dd>
  </dl>
);

/** A deep link need not name a device, and then the user picks one. */
async function withDevice(
  {
    server,
    session,
    query: { device_id },
  }: Call<string, "browser", undefined, z.output<typeof query>>,
  proceed: (device: Device) => Outcome | Promise<Outcome>,
): Promise<Outcome> {
  if (!device_id) return { redirect: "/account/devices" };
  return proceed(await requireDevice(server, session, device_id));
}

export const devicePages = [
  page({
    method: "GET",
    path: "/account/devices",
    access: "browser",
    async handle({ server, session }) {
      const devices = await server.db.run(listDevices(session.userKey));
      devices.sort((a, b) => (b.lastSeenAt ?? 0) - (a.lastSeenAt ?? 0));
      const rows = devices.map((device) => (
        <Row
          href={urlOf(device)}
          label={nameOf(device)}
          hint={`${device.deviceId} · Last active ${lastActive(device)}`}
        />
      ));
      return accountView(
        "Devices",
        "Your devices",
        rows.length === 0 ? (
          <p>No app is signed in to your account.</p>
        ) : (
          <>
            <p>These apps are signed in to your account. Sign out any that you don’t recognise.</p>
            <ul class="rows">{rows}</ul>
          </>
        ),
      );
    },
  }),

  page({
    method: "GET",
    path: "/account/device",
    access: "browser",
    query,
    handle: (call) =>
      withDevice(call, (device) =>
        accountView(
          "Devices",
          "Device details",
          <>
            <Details device={device} />
            <div class="buttons">
              <a class="button quiet" href={urlOf(device, "/account/device/sign-out")}>
                Sign out this device
              </a>
            </div>
            <section>
              <Form>
                <Field
                  label="Device name"
                  name="name"
                  value={device.displayName ?? ""}
                  required={false}
                  autocomplete="off"
                  dir="auto"
                />
                <button>Rename</button>
              </Form>
            </section>
          </>,
        ),
      ),
  }),

  page({
    method: "POST",
    path: "/account/device",
    access: "browser",
    stores: true,
    query,
    form: z.object({ name: deviceName.default("") }),
    handle: (call) =>
      withDevice(call, async (device) => {
        await renameDevice(call.server, call.session, { ...device, displayName: call.form.name });
        return { redirect: urlOf(device), done: "The device has been renamed." };
      }),
  }),

  page({
    method: "GET",
    path: "/account/device/sign-out",
    access: "browser",
    recentSignIn: true,
    query,
    handle: (call) =>
      withDevice(call, (device) =>
        accountView(
          "Devices",
          "Sign out this device?",
          <Form>
            <Details device={device} />
            <Notice kind="warning">
              If this is your only device and you have no recovery key, you will lose your encrypted
              messages.
            </Notice>
            <Confirm label="Sign out device" cancelUrl={urlOf(device)} />
          </Form>,
        ),
      ),
  }),

  page({
    method: "POST",
    path: "/account/device/sign-out",
    access: "browser",
    recentSignIn: true,
    query,
    handle: (call) =>
      withDevice(call, async ({ deviceId }) => {
        await removeDevices(call.server, call.session, { only: [deviceId] });
        return {
          redirect: "/account/devices",
          done: `The device ${deviceId} has been signed out.`,
        };
      }),
  }),
];
