// https://element-hq.github.io/synapse/latest/admin_api/event_reports.html
import * as z from "zod";
import type { Server } from "../../core/server/server.ts";
import { closeReport, requireReport } from "../../features/moderation/reports.ts";
import { invalidParam, notFound } from "../../protocol/errors.ts";
import { findReportedMessage, listReports, type Report } from "../../store/moderation/reports.ts";
import { parseShape } from "../http/input.ts";
import { route } from "../http/route.ts";
import { count } from "../http/schemas.ts";
import { nextOffset, pagingQuery } from "./paging.ts";

const parseId = (text: string): number =>
  parseShape(count(Number.MAX_SAFE_INTEGER), text, invalidParam);

const present = (report: Report): object => ({
  id: report.id,
  received_ts: report.reportedAt,
  user_id: report.reporter,
  reason: report.reason,
  room_id: report.roomId,
  name: report.roomName,
  event_id: report.eventId,
  sender: report.userId,
});

const presentUserReport = (report: Report): object => ({
  id: report.id,
  received_ts: report.reportedAt,
  user_id: report.reporter,
  reason: report.reason,
  target_user_id: report.userId,
});

async function requireUserReport(server: Server, id: string): Promise<Report> {
  const report = await requireReport(server, parseId(id));
  if (report.roomId !== null) throw notFound("That is not a report of a user");
  return report;
}

export const reportRoutes = [
  route({
    method: "GET",
    path: "/_synapse/admin/v1/event_reports",
    access: "admin",
    query: pagingQuery.extend({ user_id: z.string().optional(), room_id: z.string().optional() }),
    async handle({ server, query: { from, limit, dir, user_id: reporter, room_id: room } }) {
      const search = {
        only: "events",
        oldestFirst: dir === "f",
        reporter,
        room,
        from,
        limit,
      } as const;
      const { reports, total } = await listReports(server.db, search);
      const next_token = nextOffset(from, reports.length, total);
      return { event_reports: reports.map(present), total, next_token };
    },
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v1/event_reports/:reportId",
    access: "admin",
    async handle({ server, params }) {
      const report = await requireReport(server, parseId(params.reportId));
      const message = await findReportedMessage(server.db, report);
      return {
        ...present(report),
        event_json: message?.current,
        reported_event_json: message?.reported,
        edits: message?.versions.slice(1),
      };
    },
  }),

  route({
    method: "DELETE",
    path: "/_synapse/admin/v1/event_reports/:reportId",
    access: "admin",
    async handle({ server, requester, params }) {
      await closeReport(server, requester, parseId(params.reportId));
      return {};
    },
  }),

  // https://element-hq.github.io/synapse/latest/admin_api/user_reports.html
  route({
    method: "GET",
    path: "/_synapse/admin/v1/user_reports",
    access: "admin",
    query: pagingQuery.extend({
      user_id: z.string().optional(),
      target_user_id: z.string().optional(),
    }),
    async handle({ server, query: { from, limit, dir, user_id: reporter, target_user_id: user } }) {
      const search = {
        only: "users",
        oldestFirst: dir === "f",
        reporter,
        user,
        from,
        limit,
      } as const;
      const { reports, total } = await listReports(server.db, search);
      const next_token = nextOffset(from, reports.length, total);
      return { user_reports: reports.map(presentUserReport), total, next_token };
    },
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v1/user_reports/:reportId",
    access: "admin",
    handle: async ({ server, params }) =>
      presentUserReport(await requireUserReport(server, params.reportId)),
  }),

  route({
    method: "DELETE",
    path: "/_synapse/admin/v1/user_reports/:reportId",
    access: "admin",
    async handle({ server, requester, params }) {
      await closeReport(server, requester, (await requireUserReport(server, params.reportId)).id);
      return {};
    },
  }),
];
