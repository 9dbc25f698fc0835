import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

export interface Link {
  roundTripMs: number;
  bitsPerSecond: number;
}

/** A proxy on loopback with a link's delay and bandwidth. It has no loss and no slow start. */
export async function startSlowLink(
  target: string,
  link: Link,
): Promise<{ url: string; stop(): Promise<void> }> {
  const { hostname, port } = new URL(target);
  const sockets = new Set<Socket>();
  const proxy = createServer({ noDelay: true }, (near) => {
    const far = connect({ host: hostname, port: Number(port), noDelay: true });
    sockets.add(near).add(far);
    carry(near, far, link);
    carry(far, near, link);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${(proxy.address() as AddressInfo).port}`,
    async stop() {
      for (const socket of sockets) socket.destroy();
      await once(proxy.close(), "close");
    },
  };
}

function carry(from: Socket, to: Socket, { roundTripMs, bitsPerSecond }: Link): void {
  let busyUntil = 0;
  let delivered: Promise<unknown> = Promise.resolve();
  from.on("data", (chunk: Buffer) => {
    busyUntil = Math.max(busyUntil, performance.now()) + (chunk.length * 8000) / bitsPerSecond;
    const arrival = sleep(busyUntil + roundTripMs / 2 - performance.now());
    delivered = delivered.then(() => arrival).then(() => to.write(chunk));
  });
  from.on("end", () => void delivered.then(() => to.end()));
  from.on("error", () => to.destroy());
}
