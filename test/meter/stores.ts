// KV and R2.
import { sizeOf } from "./ledger.ts";
import { enforce, violate } from "./limits.ts";
import { roundTrip } from "./round-trip.ts";

type Methods = Record<string, (...args: unknown[]) => Promise<unknown>>;
type Check = (method: string, args: unknown[]) => void;

function meterMethods(
  kind: "kv" | "r2",
  binding: string,
  real: object,
  methods: string[],
  check?: Check,
): Methods {
  const meter =
    (method: string) =>
    async (...args: unknown[]) => {
      check?.(method, args);
      const target = typeof args[0] === "string" ? args[0] : undefined;
      return roundTrip({ kind, binding, method, target }, sizeOf(args), () =>
        (real as Methods)[method]!(...args),
      );
    };
  return Object.fromEntries(methods.map((method) => [method, meter(method)]));
}

const lastKvWrites = new Map<string, number>();

export function meterKv(binding: string, real: KVNamespace): object {
  const methods = ["get", "getWithMetadata", "list", "put", "delete"];
  return meterMethods("kv", binding, real, methods, (method, [key, second, third]) => {
    if (method === "list") return;
    for (const each of [key].flat()) enforce("bytes in a KV key", sizeOf(each));
    if (method === "delete") return;
    if (method !== "put") {
      const { cacheTtl = 30 } = (second ?? {}) as { cacheTtl?: number };
      if (cacheTtl < 30) violate("a KV cacheTtl under 30 seconds");
      return;
    }
    const { expirationTtl = 60, metadata } = (third ?? {}) as KVNamespacePutOptions;
    if (expirationTtl < 60) violate("a KV expiry under 60 seconds");
    enforce("bytes in a KV value", sizeOf(second));
    enforce("bytes of KV metadata", sizeOf(JSON.stringify(metadata)));
    const slot = `${binding} ${String(key)}`;
    if (Date.now() - (lastKvWrites.get(slot) ?? 0) < 1000) {
      violate(`two writes in a second to the KV key ${String(key)}`);
    }
    lastKvWrites.set(slot, Date.now());
  });
}

export function meterR2(binding: string, real: R2Bucket): object {
  const methods = ["head", "get", "list", "put", "delete", "createMultipartUpload"];
  const bucket = meterMethods("r2", binding, real, methods, (method, [key, second, third]) => {
    if (method === "list") return;
    const keys = [key].flat();
    enforce("keys in an R2 delete", keys.length);
    for (const each of keys) enforce("bytes in an R2 key", sizeOf(each));
    const { customMetadata = {} } = ((method === "put" ? third : second) ?? {}) as R2PutOptions;
    enforce("bytes of R2 metadata", sizeOf(Object.entries(customMetadata)));
  });
  const meterUpload = (upload: R2MultipartUpload): object => ({
    key: upload.key,
    uploadId: upload.uploadId,
    ...meterMethods("r2", binding, upload, ["uploadPart", "complete", "abort"]),
  });
  return {
    ...bucket,
    createMultipartUpload: async (...args: unknown[]) =>
      meterUpload((await bucket.createMultipartUpload!(...args)) as R2MultipartUpload),
    resumeMultipartUpload: (key: string, uploadId: string) =>
      meterUpload(real.resumeMultipartUpload(key, uploadId)),
  };
}
