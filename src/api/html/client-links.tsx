// The links that take somebody from this server's pages into a chat app.
import type { JSX } from "hono/jsx/jsx-runtime";
import type { Server } from "../../core/server/server.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { publicUrlOf } from "../http/public-url.ts";
import { Id } from "./components.tsx";
import { localUrl } from "./locations.ts";
import { QrCode } from "./qr-code.tsx";

/**
 * Element Web takes no homeserver from a link, for fear of phishing. It does take `defaultUsername`,
 * but does not look up that user's server, so their password would go to its own default server.
 */
const ELEMENT_WEB = "https://app.element.io/#/login";

/** Opens the app if it is installed, and otherwise a page that leads to the app stores. */
const ELEMENT_X = "https://mobile.element.io/element/";

export function ClientLinks(props: {
  server: Server;
  request: Request;
  userId?: UserId;
}): JSX.Element {
  const { server, request, userId } = props;
  const { CLIENT_URL, CLIENT_NAME } = server.settings;
  const url = publicUrlOf(server, request);
  // A name that is delegated may not lead here yet, but the URL always does.
  const homeserver = url === `https://${server.name}` ? server.name : url;
  const chosen = CLIENT_URL.replaceAll("{server}", encodeURIComponent(homeserver));
  const onPhone = localUrl(ELEMENT_X, {
    account_provider: homeserver,
    login_hint: userId && `mxid:${userId}`,
  });
  return (
    <div class="clients">
      <section>
        <a class="button" href={chosen || ELEMENT_WEB} target="_blank">
          Open {chosen ? CLIENT_NAME || new URL(CLIENT_URL).host : "Element in your browser"}
        </a>
        <p>
          {chosen ? (
            "If it asks for a homeserver, enter"
          ) : (
            <>
              Before you sign in there, choose <strong>Edit</strong> beside the homeserver, and
              enter
            </>
          )}
          <strong class="address">
            <Id of={homeserver} />
          </strong>
        </p>
      </section>
      <section>
        <a class="button quiet" href={onPhone}>
          Open Element X on a phone
        </a>
        <QrCode of={onPhone} label="A QR code that opens Element X" />
        <p class="hint">
          Or scan this with your phone’s camera. Element X opens with this server filled in. If you
          must install it first, come back here afterwards.
        </p>
      </section>
    </div>
  );
}
