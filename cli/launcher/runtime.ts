// Runs the Worker on this machine, with Miniflare and workerd in place of Cloudflare.
import fs from "node:fs";
import path from "node:path";
import tls from "node:tls";
import {
  convertV4MiniflareOptions,
  Miniflare,
  MiniflareCoreError,
  type MiniflareOptions,
  type V4ModuleDefinition,
  type V4WorkerOptions,
  type V4WorkerOptionsShape,
} from "miniflare";
import { listFiles } from "./build-cache.ts";
import type { Bundle } from "./bundle.ts";
import { gatewayBinding, gatewayModules, type Listener } from "./gateway.ts";
import { authority, availablePort } from "./ports.ts";
import { tieWorkerdToThisProcess } from "./watchdog.ts";

export interface RuntimeOptions {
  bundle: Bundle;
  /** Where all state lives. Without it, state lasts as long as the runtime. */
  dataDir?: string;
  /** An IP address; 127.0.0.1 by default. */
  host?: string;
  /** By default, or with 0, the system picks one. */
  port?: number;
  /** Also serve HTTPS on this port of the same host. The certificate and key are PEM text. */
  https?: { port: number; cert: string; key: string };
  vars?: Record<string, string>;
  /** Overrides what wrangler.toml gives the Worker: `outboundService`, `serviceBindings`, ... */
  worker?: Partial<V4WorkerOptionsShape>;
  /** Options for the whole instance: `handleStructuredLogs`, `unsafeInspectDurableObjects`, ... */
  miniflare?: Partial<Omit<MiniflareOptions, "workers">>;
}

export interface Runtime {
  /** Stop the runtime with its `dispose()`. */
  miniflare: Miniflare;
  /** Where clients reach the Worker, with no trailing slash. */
  url: string;
  httpsUrl?: string;
}

export const WORKER_NAME = "myelin";

/** Runs a bundle on workerd, and resolves once it is listening. */
export async function startRuntime(options: RuntimeOptions): Promise<Runtime> {
  const { host = "127.0.0.1", https } = options;
  const port = await availablePort(host, options.port ?? 0);
  const listeners: Listener[] = [{ address: authority(host, port) }];
  let httpsUrl: string | undefined;
  if (https) {
    const httpsPort = await availablePort(host, https.port);
    listeners.push({ address: authority(host, httpsPort), tls: https });
    httpsUrl = `https://${authority(reachable(host), httpsPort)}`;
  }

  tieWorkerdToThisProcess();
  const miniflare = new Miniflare({
    ...convertV4MiniflareOptions({
      // Miniflare's own socket, which only this process is meant to use.
      host: "127.0.0.1",
      port: 0,
      cf: false,
      logRequests: false,
      resourcePersistencePath: options.dataDir,
      workers: [serverWorker(options, listeners)],
    }),
    ...options.miniflare,
  });
  try {
    await miniflare.ready;
  } catch (error) {
    // Disposing repeats the start-up error once it has cleaned up.
    await miniflare.dispose().catch(() => {});
    // A port that the system picked can be taken before workerd binds it. Fixed ports that were
    // taken meanwhile fail their check on the next attempt.
    const lostPort = error instanceof MiniflareCoreError && error.code === "ERR_ADDRESS_IN_USE";
    if (lostPort && (!options.port || https?.port === 0)) return startRuntime(options);
    throw error;
  }
  return { miniflare, url: `http://${authority(reachable(host), port)}`, httpsUrl };
}

function serverWorker(
  { bundle, vars, worker }: RuntimeOptions,
  listeners: Listener[],
): V4WorkerOptions {
  const { modulesRules = [], ...configured } = bundle.config.options;
  const modulesRoot = path.dirname(bundle.main);
  const imported = listFiles(modulesRoot).flatMap((file): V4ModuleDefinition[] => {
    const name = path.relative(modulesRoot, file);
    const rule = modulesRules.find(({ include }) =>
      include.some((glob) => path.matchesGlob(name, glob)),
    );
    return rule ? [{ type: rule.type, path: file }] : [];
  });
  return {
    ...configured,
    ...worker,
    name: WORKER_NAME,
    modulesRoot,
    modules: [...gatewayModules(bundle.main), { type: "ESModule", path: bundle.main }, ...imported],
    unsafeBindings: [gatewayBinding({ worker: WORKER_NAME, listeners })],
    bindings: { ...configured.bindings, ...worker?.bindings, ...vars },
    serviceBindings: {
      ...configured.serviceBindings,
      // Miniflare's `fetch` reaches private addresses. This one checks each as it connects, so a
      // public name that resolves to one leads nowhere, as on Cloudflare.
      PUBLIC_NETWORK: {
        network: {
          allow: ["public"],
          tlsOptions: { trustBrowserCas: true, trustedCertificates: extraAuthorities() },
        },
      },
      ...worker?.serviceBindings,
    },
  };
}

/** The certificate authorities that Miniflare has `fetch` trust. On Windows, workerd finds none itself. */
function extraAuthorities(): string[] {
  const file = process.env.NODE_EXTRA_CA_CERTS;
  const pem = file && fs.existsSync(file) ? fs.readFileSync(file, "utf8") : "";
  return [
    ...(process.platform === "win32" ? tls.rootCertificates : []),
    ...(pem.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? []),
  ];
}

/** The address at which this machine reaches a server that listens on `host`. */
function reachable(host: string): string {
  if (host === "0.0.0.0") return "127.0.0.1";
  return host === "::" ? "::1" : host;
}
