// The entry that tests run in place of src/index.ts. Each object class takes one line.
import * as product from "../../src/index.ts";
import { meterWorker } from "./handlers.ts";
import { meterObject } from "./objects.ts";

export const DelayObject = meterObject("DelayObject", product.DelayObject);
export const DeploymentObject = meterObject("DeploymentObject", product.DeploymentObject);
export const JobObject = meterObject("JobObject", product.JobObject);
export const JoinObject = meterObject("JoinObject", product.JoinObject);
export const NotifierObject = meterObject("NotifierObject", product.NotifierObject);
export const OutboxObject = meterObject("OutboxObject", product.OutboxObject);
export const RendezvousObject = meterObject("RendezvousObject", product.RendezvousObject);
export const RoomObject = meterObject("RoomObject", product.RoomObject);
export const UserKeysObject = meterObject("UserKeysObject", product.UserKeysObject);
export const UserSyncObject = meterObject("UserSyncObject", product.UserSyncObject);

export default meterWorker(product.default);
