// A user's data as a ZIP file, which is read from storage as its caller takes it.
import { type Server, stampOf } from "../../core/server/server.ts";
import { type Env, objectStub } from "../../platform/bindings.ts";
import { LIMITS } from "../../platform/limits/requests.ts";
import {
  EMPTY_SUM,
  streamedEntry,
  textEntry,
  writeZip,
  type ZipPiece,
} from "../../platform/zip.ts";
import { formatMxc } from "../../protocol/media.ts";
import { listAddresses } from "../../store/auth/email-addresses.ts";
import { FOREVER } from "../../store/database/stream.ts";
import { findCurrentBackup } from "../../store/e2ee/key-backups.ts";
import { listEmailPushers } from "../../store/push/email-pushers.ts";
import { listPushers } from "../../store/push/pushers.ts";
import { listSubscriptions } from "../../store/push/thread-subscriptions.ts";
import { type OwnFile, scanOwnFiles, scanOwnRooms } from "../../store/rooms/export-lists.ts";
import { listAccountData } from "../../store/users/account-data.ts";
import { listDevices } from "../../store/users/devices.ts";
import { findProfile } from "../../store/users/profiles.ts";
import { findAccount, listIdentitiesOf } from "../../store/users/user-views.ts";
import { streamKeys } from "../e2ee/key-backup-download.ts";
import { readBackup } from "../e2ee/key-backup-versions.ts";
import { type LocalUser, withPushRules } from "../users/account-data.ts";
import { type RoomTask, safeName, type Step, linesOf } from "./export-steps.ts";

const README = `This is what one Matrix account has on its server.

account.json        The profile, email addresses, single sign-on links, devices, pushers and followed threads
account_data.jsonl  What apps have stored for the account, such as settings and push rules
key_backup/         The backed-up keys to encrypted messages, if any. The recovery key opens them
rooms.jsonl         The account's membership of each room
rooms/              Each room's events that the account may see, oldest first
files.jsonl         The files that the account has uploaded
files/              Those files

A .jsonl file has one JSON object on each line. Messages and files from encrypted rooms are still
encrypted, since the server cannot read them. To save those as plain text, export them from your app.
`;

/** Each call to the object carries its tasks there and back, so it is given few. */
const TASKS_PER_CALL = 200;

const jsonEntry = (name: string, value: object): ZipPiece =>
  textEntry(name, `${JSON.stringify(value, undefined, 2)}\n`);

async function* listOf<Row>(
  pages: AsyncIterable<Row[]>,
  describe: (row: Row) => object,
): AsyncGenerator<string> {
  for await (const page of pages) yield linesOf(page.map(describe));
}

async function* inSteps<Task>(
  tasks: Task[],
  takeStep: (some: Task[]) => Promise<Step<Task>>,
): AsyncGenerator<ZipPiece> {
  while (tasks.length > 0) {
    const { pieces, left } = await takeStep(tasks.splice(0, TASKS_PER_CALL));
    tasks.unshift(...left);
    yield* pieces;
  }
}

async function describeAccount({ db }: Server, { userId, userKey }: LocalUser): Promise<object> {
  const everyThread = { after: 0, upTo: FOREVER, limit: LIMITS.threadSubscriptionsPerUser };
  const { account, profile, addresses, identities, devices, pushers, emailPushers, threads } =
    await db.batch({
      account: findAccount(userId),
      profile: findProfile(userId),
      addresses: listAddresses(userKey),
      identities: listIdentitiesOf(userId),
      devices: listDevices(userKey),
      pushers: listPushers(userKey),
      emailPushers: listEmailPushers(userKey),
      threads: listSubscriptions(userKey, everyThread),
    });
  return {
    user_id: userId,
    created_ts: account?.createdAt,
    profile,
    email_addresses: addresses.map(({ address }) => address),
    single_sign_on: identities,
    devices: devices.map((device) => ({
      device_id: device.deviceId,
      display_name: device.displayName,
      last_seen_ts: device.lastSeenAt,
      last_seen_ip: device.lastSeenAddress,
    })),
    // A push key would let its holder send notifications to the device.
    pushers: [...pushers, ...emailPushers].map((pusher) => ({
      app_id: pusher.appId,
      app_display_name: pusher.appDisplayName,
      device_display_name: pusher.deviceDisplayName,
    })),
    thread_subscriptions: threads.map(({ roomId, threadId, state }) => ({
      room_id: roomId,
      thread_id: threadId,
      state,
    })),
  };
}

async function accountDataOf({ db }: Server, { userId, userKey }: LocalUser): Promise<ZipPiece> {
  const events = withPushRules(userId, await db.run(listAccountData(userKey)), undefined);
  const lines = events.map(({ roomId, type, content }) => ({ room_id: roomId, type, content }));
  return textEntry("account_data.jsonl", linesOf(lines));
}

async function* keyBackupOf(server: Server, { userKey }: LocalUser): AsyncGenerator<ZipPiece> {
  const backup = await server.db.run(findCurrentBackup(userKey));
  if (!backup) return;
  const id = { userKey, version: backup.version };
  yield jsonEntry("key_backup/version.json", await readBackup(server, id));
  yield* streamedEntry("key_backup/keys.json", streamKeys(server, id, {}).pieces);
}

/** The object keeps nothing. It only lends each step an invocation of its own. */
const helperFor = (server: Server, { userId }: LocalUser): ReturnType<Env["JOBS"]["getByName"]> =>
  objectStub(server, "JOBS", `export ${userId}`);

async function* roomsOf(server: Server, user: LocalUser): AsyncGenerator<ZipPiece> {
  const list = listOf(scanOwnRooms(server.db, user.userKey), ({ roomId, membership }) => ({
    room_id: roomId,
    membership,
  }));
  yield* streamedEntry("rooms.jsonl", list);
  // No device has the key 0.
  const viewer = { userId: user.userId, userKey: user.userKey, deviceKey: 0 };
  for await (const page of scanOwnRooms(server.db, user.userKey)) {
    const tasks = page.flatMap(({ roomId, isReadable }): RoomTask[] =>
      isReadable ? [{ roomId }] : [],
    );
    yield* inSteps(tasks, (some) =>
      helperFor(server, user).exportRooms(viewer, some, stampOf(server)),
    );
  }
}

const pathOf = ({ mediaId, fileName }: OwnFile): string =>
  `files/${safeName(mediaId)}${fileName ? `-${safeName(fileName)}` : ""}`;

/** A file in quarantine is served to nobody, so it is only listed. */
async function* filesOf(server: Server, user: LocalUser): AsyncGenerator<ZipPiece> {
  const list = listOf(scanOwnFiles(server.db, user.userKey), (file) => ({
    content_uri: formatMxc(file),
    name: file.fileName,
    content_type: file.contentType,
    size: file.size,
    created_ts: file.createdAt,
    path: file.isQuarantined ? null : pathOf(file),
  }));
  yield* streamedEntry("files.jsonl", list);
  for await (const page of scanOwnFiles(server.db, user.userKey)) {
    const tasks = page
      .filter(({ isQuarantined }) => !isQuarantined)
      .map((file) => ({
        name: pathOf(file),
        folder: file.folder,
        size: file.size,
        done: EMPTY_SUM,
      }));
    yield* inSteps(tasks, (some) => helperFor(server, user).exportFiles(some, stampOf(server)));
  }
}

async function* piecesOf(server: Server, user: LocalUser): AsyncGenerator<ZipPiece> {
  yield textEntry("README.txt", README);
  yield jsonEntry("account.json", await describeAccount(server, user));
  yield await accountDataOf(server, user);
  yield* keyBackupOf(server, user);
  yield* roomsOf(server, user);
  yield* filesOf(server, user);
}

export const exportAccount = (server: Server, user: LocalUser): AsyncGenerator<Uint8Array> =>
  writeZip(piecesOf(server, user));
