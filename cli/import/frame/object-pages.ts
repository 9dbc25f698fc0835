// Cuts what an import gives to Durable Objects into the pages that a restore loads.
import type { ObjectKind, ObjectPage } from "../../../src/platform/archive.ts";
import { BACKUP_LIMITS } from "../../../src/platform/limits/backup.ts";
import type { Draft } from "./draft.ts";

/** One thing that an object will hold. */
export interface ObjectItem {
  name: string;
  json: string;
  rowid: number;
}

interface Paging<Item, Data> {
  kind: ObjectKind;
  /** The data of a page that begins with this item, before any is added. */
  emptyPage: (item: Item, place: { isFirst: boolean }) => Data;
  add: (data: Data, item: Item) => void;
  /** Whether an item must join the page before it, however full that is. */
  isInseparable?: (item: Item) => boolean;
}

/** Each object's items must come together, and in order. */
export async function addObjectPages<Item extends ObjectItem, Data>(
  draft: Draft,
  items: Iterable<Item>,
  { kind, emptyPage, add, isInseparable }: Paging<Item, Data>,
): Promise<void> {
  let page: (ObjectPage & { data: Data }) | undefined;
  let bytes = 0;
  for (const item of items) {
    const { name, json, rowid } = item;
    const isFull = bytes > BACKUP_LIMITS.objectPageBytes && !isInseparable?.(item);
    if (page?.name !== name || isFull) {
      if (page) await draft.addObject(page);
      const isFirst: boolean = page?.name !== name;
      const from: ObjectPage["from"] = isFirst ? undefined : [0, rowid];
      page = { kind, name, from, data: emptyPage(item, { isFirst }) };
      bytes = 0;
    }
    add(page.data, item);
    bytes += json.length;
  }
  if (page) await draft.addObject(page);
}
