// Signing in to the accounts that an import brought.
import { beforeAll, expect, test } from "vitest";
import { passwordSchemes } from "../../../src/platform/password-schemes.ts";
import { hashPassword, verifyPassword } from "../../../src/platform/secrets.ts";
import { ok, useServer } from "../../support/index.ts";

const preparation = { pepper: btoa("pinch"), nfkc: true };
const BCRYPT = { algorithm: "bcrypt", cost: 4, ...preparation };
const ARGON2 = { algorithm: "argon2id", kib: 32, passes: 1, lanes: 1, ...preparation };
const IMPORTED_PASSWORDS = JSON.stringify([ARGON2, BCRYPT]);

const PASSWORD = "old password";
/** Python's bcrypt made this from the password and the pepper. */
const HASH = "imported:1$Vah6/LV03rllBFokrR7HBe$wt8O7mPumXetmtCjGGjVgIixtpXaWDe";

const server = useServer({ vars: { IMPORTED_PASSWORDS } });

// The first request makes the tables.
beforeAll(() => ok(server.anonymous.get("/login")));

const addUser = (name: string, hash: string | null = HASH) =>
  server.query(
    "INSERT INTO users (user_id, password_hash, created_at) VALUES (?, ?, 0)",
    `@${name}:localhost`,
    hash,
  );

const logIn = (user: string, password = PASSWORD) =>
  server.anonymous.post("/login", { type: "m.login.password", user, password });

test("the first right password replaces the hash, even if two logins bring it at once", async () => {
  await addUser("old");
  const stored = async () =>
    (await server.query("SELECT password_hash FROM users WHERE user_id = '@old:localhost'"))[0]
      .password_hash;
  expect(await logIn("old", "wrong")).toBeRefused(403, "M_FORBIDDEN");
  expect(await stored()).toBe(HASH);

  await Promise.all([ok(logIn("old")), ok(logIn("old"))]);
  expect(await stored()).toMatch(/^scrypt:/);
  await ok(logIn("old"));
});

test("a wrong password goes through every scheme, whoever it is for", () => {
  const schemes = passwordSchemes.parse(IMPORTED_PASSWORDS);
  for (const hash of [undefined, HASH, hashPassword(PASSWORD)]) {
    // Hashing with a scheme is what reads its pepper.
    const used: string[] = [];
    const watched = schemes.map((scheme) => ({
      ...scheme,
      get pepper() {
        used.push(scheme.algorithm);
        return scheme.pepper;
      },
    }));
    expect(verifyPassword("wrong", hash, watched)).toBeUndefined();
    expect(used).toEqual(["argon2id", "bcrypt"]);
  }
});

test.for([
  [{ ...BCRYPT, cost: 15 }],
  [{ ...ARGON2, kib: 65_536 }],
  Array.from({ length: 5 }, () => BCRYPT),
])("schemes that cost too much are refused", (schemes) =>
  expect(passwordSchemes.safeParse(JSON.stringify(schemes)).success).toBe(false),
);

test("a name with capitals signs in, confirms its password, and cannot be taken in lower case", async () => {
  await addUser("Cleo");
  const login = await ok(logIn("cleo"));
  expect(login.user_id).toBe("@Cleo:localhost");
  const auth = {
    type: "m.login.password",
    identifier: { type: "m.id.user", user: login.user_id },
    password: PASSWORD,
  };
  await ok(
    server
      .withToken(login.access_token)
      .post("/delete_devices", { devices: [login.device_id], auth }),
  );
  expect(await server.anonymous.get("/register/available?username=cleo")).toBeRefused(
    400,
    "M_USER_IN_USE",
  );
});

test("a namesake with no password, such as a bridge's user, does not take a person's login", async () => {
  await Promise.all([addUser("dora"), addUser("Dora", null)]);
  expect((await ok(logIn("Dora"))).user_id).toBe("@dora:localhost");
});
