// No request is made here: addresses are only classified.
import { expect, test } from "vitest";
import { isPrivateHost } from "../../../../src/remote/addresses.ts";

const hosts = (text: string) => text.trim().split(/\s+/);
const classify = (host: string) => isPrivateHost(new URL(`https://${host}/`));

test.each(
  hosts(`
    127.0.0.1 127.1 2130706433 0x7f.1 0177.0.0.1 127.0.0.1. %31%32%37.0.0.1 ①②⑦.0.0.1 0
    10.0.0.1 172.16.0.0 172.31.255.255 192.168.1.1 169.254.1.1 100.64.0.1 198.19.0.1
    224.0.0.1 255.255.255.255 public.example@10.0.0.1
    [::] [::1] [0:0:0:0:0:0:0:1] [::ffff:127.0.0.1] [::ffff:a00:1] [::10.0.0.1] [64:ff9b::a00:1]
    [fe80::1] [FD00::1] [ff02::1] [2002:a00:1::] [2001::1] [2001:db8::1]
    localhost LOCALHOST. a.localhost printer printer.local db.internal nas.home.arpa`),
)("%s is private", (host) => {
  expect(classify(host)).toBe(true);
});

test.each(
  hosts(`
    example.org example.org. localhost.example.org 10.example.org 9.255.255.255 11.0.0.0
    172.15.255.255 172.32.0.0 100.128.0.0 223.255.255.255 [2600::1] [2001:200::1]`),
)("%s is public", (host) => {
  expect(classify(host)).toBe(false);
});
