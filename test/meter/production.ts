// Ways in which Cloudflare may differ from local workerd, for the doctor's deep checks to find.
import type { Differences } from "./records.ts";

/** A test sets these, and they end with it. */
export const production: { differences: Differences } = { differences: {} };

export const meterImages = (real: ImagesBinding): Pick<ImagesBinding, "input"> => ({
  input(...args) {
    const { images } = production.differences;
    if (images === "exhausted") throw new Error("IMAGES_TRANSFORM_ERROR 9422: Usage limit reached");
    const transformer = real.input(...args);
    if (images === "unchanged") transformer.transform = () => transformer;
    return transformer;
  },
});

/** A trigger's statement as D1 runs it. */
export const asRunByD1 = (sql: string): string =>
  production.differences.triggers === "silent"
    ? sql.replace(/^(CREATE TRIGGER .*?) BEGIN/s, "$1 WHEN FALSE BEGIN")
    : sql;
