// The tokens that clients still hold after their server has been imported from Synapse.

/**
 * The key that an import gives the event with one of Synapse's stream orderings. A positive ordering
 * becomes an even key, which is also the event's stream position. A negative one, which Synapse gives
 * to a backfilled event, becomes an odd key. So an old token can be read without a table.
 */
export const eventKeyOf = (ordering: number): number =>
  ordering < 0 ? -2 * ordering - 1 : 2 * ordering;
