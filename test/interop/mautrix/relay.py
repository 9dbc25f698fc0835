"""A bridge on mautrix, between Matrix and a network that is only a file and an HTTP endpoint.

    relay.py generate DIRECTORY HOMESERVER_URL PORT    writes DIRECTORY/registration.yaml
    relay.py run DIRECTORY HOMESERVER_URL PORT

What it hears on Matrix goes to DIRECTORY/network.jsonl. POST /say relays the other way.
"""

import asyncio
import json
import sys
from pathlib import Path

from aiohttp import web
from mautrix.appservice import AppService
from mautrix.appservice.state_store.file import FileASStateStore
from mautrix.bridge.config import BaseBridgeConfig
from mautrix.types import EventType, Membership, RoomCreatePreset
from ruamel.yaml import YAML

command, directory, homeserver, port = sys.argv[1:]
folder = Path(directory)
DOMAIN = "localhost"


class Config(BaseBridgeConfig):
    def do_update(self, helper):
        pass


def generate():
    """The registration is the framework's own work, as it is for a real bridge."""
    config = Config(str(folder / "config.yaml"), str(folder / "registration.yaml"), "")
    settings = {
        "homeserver.domain": DOMAIN,
        "appservice.id": "relay",
        "appservice.address": f"http://127.0.0.1:{port}",
        "appservice.bot_username": "relay-bot",
        "appservice.ephemeral_events": True,
        "bridge.username_template": "relay_{userid}",
        "bridge.alias_template": "relay_{groupname}",
    }
    for key, value in settings.items():
        config[key] = value
    config.generate_registration()
    config.save()


def publish(**entry):
    with open(folder / "network.jsonl", "a") as network:
        network.write(json.dumps(entry) + "\n")


async def run():
    registration = YAML().load(folder / "registration.yaml")

    async def open_channel(alias):
        localpart = alias[1:].split(":")[0]
        await bridge.intent.create_room(alias_localpart=localpart, preset=RoomCreatePreset.PUBLIC)
        return {"created": True}

    bridge = AppService(
        server=homeserver,
        domain=DOMAIN,
        id=registration["id"],
        as_token=registration["as_token"],
        hs_token=registration["hs_token"],
        bot_localpart="relay-bot",
        query_alias=open_channel,
        state_store=FileASStateStore(folder / "state.json", binary=False),
        ephemeral_events=True,
        encryption_events=True,
    )
    # A transaction is acknowledged only once it has been relayed.
    bridge.synchronous_handlers = True

    @bridge.matrix_event_handler
    async def on_event(event):
        if event.type == EventType.TYPING:
            publish(typing=event.content.user_ids)
        elif event.type == EventType.ROOM_MESSAGE and not event.sender.startswith("@relay"):
            publish(sender=event.sender, text=event.content.body)
        elif event.type == EventType.ROOM_MEMBER and event.state_key.startswith("@relay_"):
            if event.content.membership == Membership.INVITE:
                await bridge.intent.user(event.state_key).ensure_joined(event.room_id)

    async def on_to_device(event):
        publish(to_device=event.to_device_id, sender=event.sender)

    async def say(request):
        message = await request.json()
        puppet = bridge.intent.user(f"@relay_{message['nick']}:{DOMAIN}")
        await puppet.set_displayname(message["nick"].title())
        await puppet.send_text(message["room"], message["text"], timestamp=message["at"])
        return web.json_response({})

    bridge.to_device_handler = on_to_device
    bridge.app.router.add_post("/say", say)
    await bridge.start(port=int(port))
    await bridge.intent.ensure_registered()
    await bridge.ping_self()
    await bridge.intent.create_device_msc4190("BRIDGE", "Relay")
    print("ready", flush=True)
    await asyncio.Event().wait()


if command == "generate":
    generate()
else:
    asyncio.run(run())
