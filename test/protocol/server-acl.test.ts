import { expect, test } from "vitest";
import { aclAllows } from "../../src/protocol/server-acl.ts";

const open = { allow: ["*"] };

test.each([
  [undefined, "a.example", true],
  [{}, "a.example", false],
  [{ allow: "*" }, "a.example", false],
  [{ allow: [1, null, "a.example"] }, "a.example:8448", true],
  [{ allow: ["a.example"] }, "aXexample", false],
  [{ allow: ["a.example"] }, "a.example.net", false],
  [{ allow: ["?.example*"] }, "a.example", true],
  [{ allow: ["?.example"] }, "ab.example", false],
  [{ ...open, deny: ["*.Evil.example"] }, "a.evil.b.EVIL.example:1", false],
  [{ ...open, deny: ["*.evil.example"] }, "evil.example", true],
  [{ ...open, deny: ["a.example:8448"] }, "a.example:8448", true],
  [{ ...open, deny: [`${"*a".repeat(100)}b`] }, "a".repeat(250), true],
  [{ ...open, allow_ip_literals: false }, "192.0.2.1:8448", false],
  [{ ...open, allow_ip_literals: false }, "[2001:db8::1]", false],
  [{ ...open, allow_ip_literals: false }, "1.example", true],
  [{ ...open, allow_ip_literals: 0 }, "192.0.2.1", true],
  [{ ...open, deny: ["[2001:db8::1]"] }, "[2001:db8::1]:8448", false],
])("%j on %s gives %s", (content, serverName, allowed) => {
  expect(aclAllows(content, serverName)).toBe(allowed);
});
