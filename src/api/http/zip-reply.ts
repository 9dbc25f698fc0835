import { logFailure } from "../../platform/log.ts";
import { contentDisposition } from "../../protocol/media.ts";

/** A failure breaks the body off before the ZIP file's directory, so no part passes for the whole. */
export function zipReply(fileName: string, chunks: AsyncGenerator<Uint8Array>): Response {
  const contentType = "application/zip";
  const body = new ReadableStream<Uint8Array>({
    async pull(stream) {
      const next = await chunks.next().catch((error: unknown) => {
        logFailure("a ZIP file was broken off", error);
        throw error;
      });
      if (next.done) stream.close();
      else stream.enqueue(next.value);
    },
  });
  return new Response(body, {
    headers: {
      "Content-Type": contentType,
      "Content-Disposition": contentDisposition({ contentType, fileName }),
      "Cache-Control": "no-store",
      "X-Content-Type-Options": "nosniff",
    },
  });
}
