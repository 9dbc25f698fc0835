// The entry that `npm run bench:cost` runs: the meter, on a clock that the benchmark moves.
import crypto from "node:crypto";
import * as product from "../../src/index.ts";
import type { Env } from "../../src/platform/bindings.ts";
import { meterWorker } from "./handlers.ts";
import { meterObject } from "./objects.ts";
import { intercept } from "./own-storage.ts";
import { timeWorker } from "./timed/handlers.ts";
import { type ObjectClass, timeObject } from "./timed/objects.ts";

// Signing in is no part of any sample, and hashing would be most of the time spent on setting up.
intercept(crypto, "scryptSync", (hash, [password, salt, bytes]) =>
  hash(password, salt, bytes, { N: 2, r: 1, p: 1 }),
);

const wrap = (className: string, Product: ObjectClass): ObjectClass =>
  meterObject(className, timeObject(className, Product));

export const DelayObject = wrap("DelayObject", product.DelayObject);
export const DeploymentObject = wrap("DeploymentObject", product.DeploymentObject);
export const JobObject = wrap("JobObject", product.JobObject);
export const JoinObject = wrap("JoinObject", product.JoinObject);
export const NotifierObject = wrap("NotifierObject", product.NotifierObject);
export const OutboxObject = wrap("OutboxObject", product.OutboxObject);
export const RendezvousObject = wrap("RendezvousObject", product.RendezvousObject);
export const RoomObject = wrap("RoomObject", product.RoomObject);
export const UserKeysObject = wrap("UserKeysObject", product.UserKeysObject);
export const UserSyncObject = wrap("UserSyncObject", product.UserSyncObject);

export default timeWorker(meterWorker<Env>(product.default));
