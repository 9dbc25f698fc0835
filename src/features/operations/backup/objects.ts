// What a backup takes from Durable Objects, and how a restore gives it back.
import type { Cursors } from "../../../core/listeners/call-planner.ts";
import { type Server, stampOf } from "../../../core/server/server.ts";
import type { ObjectKind, ObjectPage, ObjectPlace } from "../../../platform/archive.ts";
import { objectStub, type Placement } from "../../../platform/bindings.ts";
import type { StoragePage } from "../../../store/database/object-storage.ts";
import type { FallbackKey } from "../../../store/e2ee/one-time-keys.ts";
import type { QueuedMessage } from "../../../store/e2ee/to-device-queues.ts";

interface Copier {
  read(server: Server, place: ObjectPlace): Promise<Pick<ObjectPage, "data" | "next">>;
  /** Loading must be safe to repeat, and must start no work, since the server is not open yet. */
  load(placement: Placement, page: ObjectPage): Promise<void>;
}

interface UserPage {
  messages: QueuedMessage[];
  /** Only on the first page. */
  fallbackKeys?: FallbackKey[];
  /** Only from an import, whose source has stopped for good and so gives none out again. */
  oneTimeKeys?: FallbackKey[];
}

const COPIERS: Record<ObjectKind, Copier> = {
  room: {
    read: async (server, { name }) => ({
      data: await objectStub(server, "ROOMS", name).backUp(stampOf(server)),
    }),
    load: (placement, { name, data }) =>
      objectStub(placement, "ROOMS", name).restore(data as Cursors),
  },
  outbox: {
    read: async (server, { name, from }) =>
      JSON.parse(await objectStub(server, "OUTBOXES", name).backUp(from)) as ObjectPage,
    load: (placement, { name, data }) =>
      objectStub(placement, "OUTBOXES", name).restore(data as StoragePage),
  },
  user: {
    async read(server, { name, from }) {
      const [deviceKey, position] = from ?? [0, 0];
      const [{ messages, more }, fallbackKeys] = await Promise.all([
        objectStub(server, "USER_SYNCS", name).backUp({ deviceKey, position }),
        from ? undefined : objectStub(server, "USER_KEYS", name).backUp(),
      ]);
      const last = more ? messages.at(-1) : undefined;
      return {
        data: { messages, fallbackKeys } satisfies UserPage,
        next: last && [last.deviceKey, last.position],
      };
    },
    async load(placement, { name, from, data }) {
      const { messages, fallbackKeys, oneTimeKeys } = data as UserPage;
      const keys = objectStub(placement, "USER_KEYS", name);
      if (fallbackKeys) await keys.restore(fallbackKeys);
      const keyCounts = oneTimeKeys && (await keys.restoreOneTimeKeys(oneTimeKeys));
      await objectStub(placement, "USER_SYNCS", name).restore(messages, {
        first: !from,
        keyCounts,
      });
    },
  },
};

export const readObject = async (server: Server, place: ObjectPlace): Promise<ObjectPage> => ({
  ...place,
  ...(await COPIERS[place.kind].read(server, place)),
});

export const loadObject = (placement: Placement, page: ObjectPage): Promise<void> =>
  COPIERS[page.kind].load(placement, page);
