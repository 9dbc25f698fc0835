import type { PduPages } from "../../features/federation/rooms/serve.ts";
import type { JsonObject } from "../../protocol/json.ts";

/** A JSON object whose lists of PDUs are read from storage as the other server takes them. */
export function pduReply(
  fields: JsonObject,
  lists: Record<string, PduPages>,
  wrap = ["", ""],
): Response {
  async function* text(): AsyncGenerator<string> {
    const opening = JSON.stringify(fields).slice(0, -1);
    let separator = opening === "{" ? "" : ",";
    yield `${wrap[0]}${opening}`;
    for (const [name, pages] of Object.entries(lists)) {
      yield `${separator}"${name}":[`;
      separator = "";
      for await (const page of pages) {
        if (page.length > 0) yield `${separator}${page.join(",")}`;
        if (page.length > 0) separator = ",";
      }
      yield "]";
      separator = ",";
    }
    yield `}${wrap[1]}`;
  }
  const pieces = text();
  const encoder = new TextEncoder();
  const body = new ReadableStream<Uint8Array>({
    async pull(controller) {
      const { done, value } = await pieces.next();
      if (done) controller.close();
      else controller.enqueue(encoder.encode(value));
    },
  });
  return new Response(body, { headers: { "Content-Type": "application/json" } });
}
