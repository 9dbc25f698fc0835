import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import sharp from "sharp";
import { expect, test } from "vitest";
import { ServerProcess } from "../../launcher/process.ts";
import { installPackages } from "./install.ts";

await installPackages();
const { launchChromium } = await import("./browser.ts");
const { hostElement } = await import("./host.ts");
const { Person } = await import("./person.ts");

const SCREENSHOTS = join(import.meta.dirname, "../../../.cache/screenshots");

/** Any other reply of 400 or more fails the test. */
const EXPECTED_REFUSALS = [
  // Interactive authentication begins with a challenge.
  /^401 POST .*\/register$/,
  // Element loads an encrypted room's members even when only invited.
  /^403 GET .*\/members$/,
  // A new account has neither of these.
  /^404 GET .*\/room_keys\/version$/,
  /^404 GET .*\/org\.matrix\.msc3814\.v1\/dehydrated_device$/,
  // Myelin does not serve these, and Element carries on without them.
  /^404 GET .*\/(thirdparty\/protocols|voip\/turnServer)$/,
  /^404 POST .*\/user_directory\/search$/,
];

const HILLS = `<svg xmlns="http://www.w3.org/2000/svg" width="480" height="240">
  <rect width="480" height="240" fill="#ffd9a8"/>
  <circle cx="340" cy="90" r="42" fill="#ff8c5a"/>
  <path d="M0 170 110 70l90 80 60-40 120 70 100-50v110H0z" fill="#7d8fc4"/>
  <path d="M0 200q120-60 240-10t240-10v60H0z" fill="#2f7f6f"/>
</svg>`;

const face = (colour: string) => `<svg xmlns="http://www.w3.org/2000/svg" width="256" height="256">
  <rect width="256" height="256" fill="${colour}"/>
  <path d="M92 96v16m72-16v16M84 160q44 40 88 0" fill="none" stroke="#333" stroke-width="18" stroke-linecap="round"/>
</svg>`;

const draw = (svg: string) => sharp(Buffer.from(svg)).png().toBuffer();

test("two people work in Element's UI", { timeout: 600_000 }, async () => {
  await using server = await ServerProcess.start();
  await using element = await hostElement(server.url);
  await using browser = await launchChromium();
  const [alice, bob] = [await Person.open(browser), await Person.open(browser)];
  await mkdir(SCREENSHOTS, { recursive: true });

  try {
    await Promise.all([alice.register(element.url, "alice"), bob.register(element.url, "bob")]);
    // Element sets up cross-signing at once, but only if /versions advertises it.
    const signing = expect.stringMatching(/^POST .*\/v3\/keys\/device_signing\/upload$/);
    expect(alice.replies).toContainEqual({ request: signing, status: 200 });
    await alice.setProfile("Alice", await draw(face("#f4a6b8")));
    await bob.setProfile("Bob", await draw(face("#8fd3c1")));
    await alice.createEncryptedRoom("Weekend walk", "Boots, maps and sandwiches");
    await alice.setUpSecureBackup();
    await alice.invite("@bob:localhost");
    await bob.acceptInvitation("Weekend walk");
    await bob.setUpSecureBackup();
    await alice.timeline.getByText("Bob joined the room").waitFor();

    const question = "Shall we walk the ridge on Saturday?";
    await alice.say(question);
    await bob.message(question).waitFor();
    const answer = "Yes! The forecast is clear all day.";
    await bob.say(answer);
    await alice.message(answer).waitFor();

    await alice.react(answer, "🎉");
    await bob.message(answer).locator(".mx_ReactionsRowButton", { hasText: "🎉" }).waitFor();

    await bob.act(question, "Reply in thread");
    await bob.say("Which train do we take?", bob.thread);
    await alice.message(question).locator(".mx_ThreadSummary", { hasText: "1 reply" }).click();
    await alice.message("Which train do we take?", alice.thread).waitFor();
    await alice.say("The 8:15. I have the tickets.", alice.thread);
    await bob.message("The 8:15.", bob.thread).waitFor();

    await alice.sendPicture("ridge.png", await draw(HILLS));
    const picture = bob.timeline.getByRole("img", { name: "ridge.png" });
    await expect.poll(() => picture.evaluate((image) => image.naturalWidth)).toBe(480);

    for (const person of [alice, bob]) await expect.poll(() => person.unreadMarks()).toBe(0);
  } finally {
    await alice.page.screenshot({ path: join(SCREENSHOTS, "alice.png") });
    await bob.page.screenshot({ path: join(SCREENSHOTS, "bob.png") });
  }

  const replies = [...alice.replies, ...bob.replies];
  const isExpected = ({ status, request }) =>
    status < 400 || EXPECTED_REFUSALS.some((refusal) => refusal.test(`${status} ${request}`));
  expect(replies.filter((reply) => !isExpected(reply))).toEqual([]);

  // Every message left the browser encrypted. Element never encrypts reactions.
  const sent = replies.flatMap(({ request }) => /^PUT .*\/send\/([^/]+)/.exec(request)?.[1] ?? []);
  expect(new Set(sent)).toEqual(new Set(["m.room.encrypted", "m.reaction"]));
  // The avatars came through the service worker, whose requests are therefore checked too.
  const thumbnail = expect.stringContaining("GET /_matrix/client/v1/media/thumbnail/");
  expect(replies).toContainEqual({ request: thumbnail, status: 200 });
});
