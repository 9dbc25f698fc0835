// The tokens that clients still hold after their server has been imported from Synapse.

/**
 * The key that an import gives the event with one of Synapse's stream orderings. A positive ordering
 * becomes an even key, which is also the event's stream position. A negative one, which Synapse gives
 * to a backfilled event, becomes an odd key. So an old token can be read without a table.
 */
export const eventKeyOf = (ordering: number): number =>
  ordering < 0 ? -2 * ordering - 1 : 2 * ordering;

/** The epoch of Synapse's tokens. No server has it, since real epochs have eight letters. */
export const SYNAPSE_EPOCH = "synapse";

/**
 * The position among events comes first: `sORDERING`, `tDEPTH-ORDERING`, or `mORDERING` with that of
 * each worker which is further on. The positions in Synapse's other streams follow.
 */
const STREAM_TOKEN =
  /^(?:s|m|t\d{1,19}-)(-?\d{1,14})((?:~\d{1,9}\.\d{1,14}){0,100})~?(?:_m?\d[\d.~]{0,2000}){8,30}$/;

/** The stream ordering that one of Synapse's sync or pagination tokens stands just after. */
export function parseSynapseToken(text: string): number | undefined {
  const [, ordering, workers = ""] = STREAM_TOKEN.exec(text) ?? [];
  if (ordering === undefined) return undefined;
  return Math.max(Number(ordering), ...workers.matchAll(/\.(\d+)/g).map(([, at]) => Number(at)));
}

/** A token of `/threads` is `DEPTH_ORDERING`, and stands just before that event. */
export function parseSynapseThreadsToken(text: string): number | undefined {
  const ordering = /^\d{1,19}_(-?\d{1,14})$/.exec(text)?.[1];
  return ordering === undefined ? undefined : Number(ordering) - 1;
}

/** A token of `/notifications` is the ordering of the last one. Gives the stream position before it. */
export const parseSynapseNotificationsToken = (text: string): number | undefined =>
  /^[1-9]\d{0,13}$/.test(text) ? eventKeyOf(Number(text)) - 1 : undefined;

/** The `since` of sliding sync's to-device extension is a bare number. */
export const isSynapseToDeviceToken = (text: string): boolean => /^\d{1,19}$/.test(text);
