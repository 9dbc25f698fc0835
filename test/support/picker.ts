/** Park and Miller's generator, so that a failure repeats. */
export function picker(seed: number) {
  return <Item>(items: readonly Item[]): Item => {
    seed = (seed * 48_271) % 2_147_483_647;
    return items[seed % items.length];
  };
}
