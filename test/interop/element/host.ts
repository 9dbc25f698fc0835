import { once } from "node:events";
import { readFile, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { extname, join } from "node:path";
import { temporaryFolder } from "../../launcher/process.ts";
import { bundle } from "./bundle.ts";

const TYPES = { ".html": "text/html", ".js": "text/javascript", ".css": "text/css" };

/** Replaces every default that names one of Element's hosts. */
function configure(homeserver: string, self: string) {
  const desktop = {
    available: false,
    url: self,
    url_macos: null,
    url_win64: null,
    url_win32: null,
    url_linux: null,
  };
  return {
    validated_server_config: { hsUrl: homeserver, hsName: "localhost", isDefault: true },
    help_url: self,
    help_encryption_url: self,
    integrations_ui_url: null,
    integrations_rest_url: null,
    jitsi: { preferred_domain: new URL(self).host },
    element_call: { url: self },
    feedback: { existing_issues_url: self, new_issue_url: self },
    desktopBuilds: desktop,
    desktop_builds: desktop,
    mobile_builds: { ios: null, android: null, fdroid: null },
    features: { feature_release_announcement: false },
    setting_defaults: { "FTUE.useCaseSelection": "Skip", "FTUE.userOnboardingButton": false },
  };
}

/**
 * Serves Element's UI on loopback. The page may reach only its own origin and the homeserver. Unless
 * that is its default, it starts with a homeserver that does not answer.
 */
export async function hostElement(homeserver: string, { isDefault = true } = {}) {
  const folder = temporaryFolder();
  await bundle(folder);

  const policy = `default-src 'self' ${homeserver} blob: data: 'unsafe-inline' 'unsafe-eval'`;
  const server = createServer(({ url: target = "/" }, response) => {
    const { pathname } = new URL(target, url);
    // The UI names its workers by their source files.
    const file = pathname === "/" ? "index.html" : pathname.replace(/\.ts$/, ".js");
    const type = TYPES[extname(file)] ?? "application/octet-stream";
    const headers = { "Content-Type": type, "Content-Security-Policy": policy };
    readFile(join(folder, file)).then(
      (body) => response.writeHead(200, headers).end(body),
      () => response.writeHead(404).end(),
    );
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/`;
  await writeFile(
    join(folder, "config.json"),
    JSON.stringify(configure(isDefault ? homeserver : url, url)),
  );

  return {
    url,
    async [Symbol.asyncDispose]() {
      server.close().closeAllConnections();
      await rm(folder, { recursive: true });
    },
  };
}
