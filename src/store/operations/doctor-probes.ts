// What the doctor's deep checks do to D1 and R2, with data of their own.
import { type Query, sql, together } from "../database/sql.ts";
import { literal } from "./table-shapes.ts";

/** The message with which the probe's trigger aborts a write. */
export const PROBE_REFUSAL = "refused by the doctor";

/**
 * Inserts a number into a table whose trigger, like a backup's, notes each row and can refuse it.
 * It refuses a negative number. The batch drops what it makes, so no other call ever sees it.
 */
export const fireTrigger = (value: number): Query<number[]> =>
  together([
    sql`CREATE TABLE doctor_probe (value INTEGER) STRICT`.changes(),
    sql`CREATE TABLE doctor_notes (value INTEGER) STRICT`.changes(),
    sql`CREATE TRIGGER doctor_trigger AFTER INSERT ON doctor_probe BEGIN
          SELECT RAISE(ABORT, ${literal(PROBE_REFUSAL)}) WHERE NEW.value < 0;
          INSERT INTO doctor_notes (value) VALUES (NEW.value);
        END`.changes(),
    sql`INSERT INTO doctor_probe (value) VALUES (${value})`.changes(),
    sql`SELECT value FROM doctor_notes`.all<{ value: number }>(),
    sql`DROP TRIGGER doctor_trigger`.changes(),
    sql`DROP TABLE doctor_probe`.changes(),
    sql`DROP TABLE doctor_notes`.changes(),
  ]).map(([, , , , noted]) => noted.map((row) => row.value));

const keyOfProbe = (probeId: string): string => `doctor/${probeId}`;

export const deleteProbeFile = (bucket: R2Bucket, probeId: string): Promise<void> =>
  bucket.delete(keyOfProbe(probeId));

/** Takes a file through its whole life in R2, and returns the steps that gave a wrong answer. */
export async function exerciseBucket(bucket: R2Bucket, probeId: string): Promise<string[]> {
  const key = keyOfProbe(probeId);
  await bucket.put(key, probeId, { customMetadata: { probeId } });
  const whole = await (await bucket.get(key))?.text();
  const part = await (await bucket.get(key, { range: { offset: 2, length: 4 } }))?.text();
  const { objects } = await bucket.list({ prefix: key, include: ["customMetadata"] });
  await deleteProbeFile(bucket, probeId);
  const isRight = {
    "reading it": whole === probeId,
    "reading a range": part === probeId.slice(2, 6),
    "listing it": objects[0]?.customMetadata?.probeId === probeId,
    "deleting it": !(await bucket.head(key)),
  };
  return Object.entries(isRight).flatMap(([step, right]) => (right ? [] : [step]));
}
