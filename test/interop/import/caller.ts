// A client that holds one access token, and goes on using it after the move.
import type { Json } from "../../support/client.ts";

export class Caller {
  readonly url: string;
  readonly token: string | undefined;

  constructor(url: string, token?: string) {
    this.url = url;
    this.token = token;
  }

  /** A path is under /_matrix/client/v3 unless it starts with /_. */
  fetch(method: string, path: string, body?: object): Promise<Response> {
    return fetch(this.url + (path.startsWith("/_") ? "" : "/_matrix/client/v3") + path, {
      method,
      headers: {
        Connection: "close",
        ...(this.token && { Authorization: `Bearer ${this.token}` }),
      },
      body: body instanceof Blob ? body : body && JSON.stringify(body),
    });
  }

  /** The reply's body, which has an `errcode` if it is a refusal. */
  async attempt(method: string, path: string, body?: object): Promise<Json> {
    return (await this.fetch(method, path, body)).json();
  }

  async call(method: string, path: string, body?: object): Promise<Json> {
    const reply = await this.attempt(method, path, body);
    if (reply.errcode) throw new Error(`${method} ${path}: ${JSON.stringify(reply)}`);
    return reply;
  }

  /** Whom a token stands for, or why it is refused. */
  async whoIs(token: string): Promise<string> {
    const reply = await new Caller(this.url, token).attempt("GET", "/account/whoami");
    return reply.user_id ?? reply.errcode;
  }

  /** Whom a name and a password sign in as, or why they are refused. */
  async logIn(user: string, password: string): Promise<string> {
    const reply = await this.attempt("POST", "/login", {
      type: "m.login.password",
      user,
      password,
    });
    return reply.user_id ?? reply.errcode;
  }
}
