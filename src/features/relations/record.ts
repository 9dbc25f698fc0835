import type { RoomEvent } from "../../protocol/events.ts";
import type { WorkingRoom } from "../rooms/write/working-room.ts";

export async function checkRelation(_room: WorkingRoom, _event: RoomEvent): Promise<void> {}

export function recordRelations(_room: WorkingRoom): void {}
