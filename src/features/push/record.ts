import type { WorkingRoom } from "../rooms/write/working-room.ts";

export async function recordNotifications(_room: WorkingRoom): Promise<void> {}
