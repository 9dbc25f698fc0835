// Clients treat these as opaque. Each starts with its kind and format version, and carries the
// epoch in which its positions were handed out.
import { invalidParam } from "../protocol/errors.ts";
import type { HistoryPoint } from "../store/timelines.ts";

export interface SyncToken {
  epoch: string;
  position: number;
}

const SYNC_TOKEN = /^s1_([A-Za-z]+)_(\d{1,15})$/;
const HISTORY_TOKEN = /^h1_[A-Za-z]+_(\d{1,15})_(-?\d{1,15})$/;

export const formatSyncToken = ({ epoch, position }: SyncToken): string =>
  `s1_${epoch}_${position}`;

export function parseSyncToken(text: string): SyncToken {
  const [, epoch, position] = SYNC_TOKEN.exec(text) ?? [];
  if (!epoch) throw invalidParam("That is not a token from this server");
  return { epoch, position: Number(position) };
}

export const formatHistoryToken = (epoch: string, { position, offset }: HistoryPoint): string =>
  `h1_${epoch}_${position}_${offset}`;

/** Takes a sync token too. The epoch does not matter: a place in history acknowledges nothing. */
export function parseHistoryToken(text: string): HistoryPoint {
  const [, position, offset] = HISTORY_TOKEN.exec(text) ?? [];
  if (position) return { position: Number(position), offset: Number(offset) };
  return { position: parseSyncToken(text).position, offset: 0 };
}

export const justBefore = ({ position, offset }: HistoryPoint): HistoryPoint => ({
  position,
  offset: offset - 1,
});

/** The last stream position that is not after a point. */
export const streamPositionAt = ({ position, offset }: HistoryPoint): number =>
  offset < 0 ? position - 1 : position;
