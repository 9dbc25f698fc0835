// docs/contributing/import-rooms.md explains these steps.
import type { Converter } from "../frame/converter.ts";
import { COPIED_TABLES } from "./copied-tables.ts";
import { deliveries } from "./deliveries.ts";
import { events } from "./events.ts";
import { gaps } from "./gaps.ts";
import { memberships } from "./memberships.ts";
import { notifications } from "./notifications.ts";
import { omissions } from "./omissions.ts";
import { receipts } from "./receipts.ts";
import { redactions } from "./redactions.ts";
import { retention } from "./retention.ts";
import { rooms } from "./rooms.ts";
import { segments } from "./segments.ts";
import { states } from "./states.ts";
import { timelines } from "./timelines.ts";

/** These come after all others, since they end by writing the outboxes and weighing the database. */
export const ROOM_CONVERTERS: Converter[] = [
  rooms,
  events,
  redactions,
  retention,
  gaps,
  states,
  timelines,
  memberships,
  receipts,
  notifications,
  ...COPIED_TABLES,
  omissions,
  deliveries,
  segments,
];
