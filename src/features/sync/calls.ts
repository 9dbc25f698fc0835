// How the reading of many rooms is shared out between calls to D1.

/** Even at 64 KiB each, this many events fit the 50 MB that D1 will return from one call. */
const EVENTS_PER_CALL = 700;
const ROOMS_PER_CALL = 100;

export const roomsPerCall = (timelineLimit: number): number =>
  Math.min(Math.floor(EVENTS_PER_CALL / (timelineLimit + 1)), ROOMS_PER_CALL);

export const chunks = <Item>(items: readonly Item[], size: number): Item[][] =>
  Array.from({ length: Math.ceil(items.length / size) }, (_, index) =>
    items.slice(index * size, (index + 1) * size),
  );
