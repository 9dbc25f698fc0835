"""Answers each line of input, a room's events and merges, with Synapse's resolved states."""

import asyncio
import json
import sys

import synapse.event_auth  # Must come before synapse.state, which it imports in a cycle.
from synapse.api.room_versions import KNOWN_ROOM_VERSIONS, StateResolutionVersions
from synapse.events import make_event_from_dict
from synapse.state import v1, v2
from synapse.storage.databases.main.event_federation import StateDifference


class Clock:
    async def sleep(self, duration):
        pass


class EmptyStore:
    """With nothing stored, Synapse works out the auth difference and the subgraph by itself."""

    async def get_events(self, event_ids, allow_rejected=False):
        return {}

    async def get_auth_chain_difference(self, room_id, state_sets, conflicted, additional):
        return StateDifference(set(), None if conflicted is None else set())


async def resolve(version, pdus, events, merge):
    known = dict(list(events.items())[: merge["eventCount"]])
    for event_id in merge["rejected"]:
        known[event_id] = make_event_from_dict(pdus[event_id], version, rejected_reason="auth_error")
    states = [{(known[i].type, known[i].state_key): i for i in ids} for ids in merge["states"]]
    room_id = next(iter(known.values())).room_id
    store = EmptyStore()
    if version.state_res == StateResolutionVersions.V1:
        state = await v1.resolve_events_with_store(room_id, version, states, known, store.get_events)
    else:
        state = await v2.resolve_events_with_store(Clock(), room_id, version, states, known, store)
    return sorted(state.values())


async def main():
    for line in sys.stdin:
        room = json.loads(line)
        version, pdus = KNOWN_ROOM_VERSIONS[room["version"]], room["pdus"]
        events = {i: make_event_from_dict(pdu, version) for i, pdu in pdus.items()}
        assert all(event.event_id == i for i, event in events.items()), "event IDs differ"
        print(json.dumps([await resolve(version, pdus, events, merge) for merge in room["merges"]]))


asyncio.run(main())
