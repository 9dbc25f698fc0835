//! The room list and an encrypted conversation, over sliding sync.

use anyhow::{Context, Result};
use matrix_sdk::{
    RoomState,
    ruma::{
        OwnedRoomId, RoomId,
        api::client::{receipt::create_receipt::v3::ReceiptType, room::create_room},
        events::{
            InitialStateEvent,
            room::{encryption::RoomEncryptionEventContent, message::RoomMessageEventContent},
        },
    },
};
use matrix_sdk_ui::{Timeline, timeline::EventTimelineItem};

use crate::{
    phone::Phone,
    wait::{find, until},
};

pub const ROOM_NAME: &str = "Allotment";
pub const OPENING: [&str; 2] = ["The beans are up 🌱", "So are the weeds"];
/// The SDK first asks for 20 rooms, and then widens its range.
pub const ROOM_COUNT: usize = 22;

fn room_named(name: &str) -> create_room::v3::Request {
    let mut request = create_room::v3::Request::new();
    request.name = Some(name.to_owned());
    request
}

pub async fn meet(host: &Phone, guest: &Phone) -> Result<OwnedRoomId> {
    let mut request = room_named(ROOM_NAME);
    let encryption = RoomEncryptionEventContent::with_recommended_defaults();
    request.initial_state = vec![InitialStateEvent::with_empty_state_key(encryption).to_raw_any()];
    request.invite = vec![guest.user_id().to_owned()];
    let room = host.client.create_room(request).await?;

    until("the invitation", async || Ok(guest.room_list().await? == [ROOM_NAME])).await?;
    let invitation = guest.room(room.room_id())?;
    assert_eq!(invitation.state(), RoomState::Invited);
    let inviter = invitation.invite_details().await?.inviter.context("nobody invited")?;
    assert_eq!(inviter.user_id(), host.user_id());

    invitation.join().await?;
    for side in [&room, &invitation] {
        until("two members in an encrypted room", async || {
            Ok(side.joined_members_count() == 2 && side.encryption_state().is_encrypted())
        })
        .await?;
    }
    Ok(room.room_id().to_owned())
}

pub async fn fill_room_list(phone: &Phone) -> Result<()> {
    let mut expected = vec![ROOM_NAME.to_owned()];
    for number in 1..ROOM_COUNT {
        let name = format!("Plot {number}");
        phone.client.create_room(room_named(&name)).await?;
        expected.insert(0, name);
    }
    until("every room, newest first", async || Ok(phone.room_list().await? == expected)).await
}

pub async fn converse(first: &Phone, second: &Phone, room: &RoomId) -> Result<()> {
    tell(first, second, room, OPENING[0]).await?;

    let (_guard, typists) = first.room(room)?.subscribe_to_typing_notifications();
    second.room(room)?.typing_notice(true).await?;
    until("a typing notice", async || Ok(!typists.is_empty())).await?;
    assert_eq!({ typists }.recv().await?, [second.user_id()]);

    tell(second, first, room, OPENING[1]).await?;
    until("the room to rise to the top", async || {
        Ok(first.room_list().await?.first().is_some_and(|name| name == ROOM_NAME))
    })
    .await?;

    let read = message(&first.open(room).await?, OPENING[1]).await?;
    let event_id = read.event_id().context("no event ID")?;
    first.open(room).await?.send_single_receipt(ReceiptType::Read, event_id.to_owned()).await?;
    let timeline = second.open(room).await?;
    until("a read receipt", async || {
        let receipt = timeline.latest_user_read_receipt(first.user_id()).await;
        Ok(receipt.is_some_and(|(id, _)| id == event_id))
    })
    .await
}

/// Sends `text`, and waits until both sides have it from the server, encrypted.
pub async fn tell(sender: &Phone, reader: &Phone, room: &RoomId, text: &str) -> Result<()> {
    let timelines = [sender.open(room).await?, reader.open(room).await?];
    timelines[0].send(RoomMessageEventContent::text_plain(text).into()).await?;
    for timeline in &timelines {
        message(timeline, text).await?;
        // The key may come from the backup first. Only the copy that the sender sent names a device.
        until("the sender's device to be named", async || {
            let item = message(timeline, text).await?;
            assert_eq!(item.sender(), sender.user_id());
            let encryption = item.encryption_info().context("the message was not encrypted")?;
            Ok(encryption.sender_device.as_deref() == sender.client.device_id())
        })
        .await?;
    }
    Ok(())
}

pub async fn events(timeline: &Timeline) -> Vec<EventTimelineItem> {
    timeline.items().await.iter().filter_map(|item| item.as_event().cloned()).collect()
}

pub fn text_of(item: &EventTimelineItem) -> Option<&str> {
    item.content().as_message().map(|message| message.body())
}

async fn message(timeline: &Timeline, text: &str) -> Result<EventTimelineItem> {
    find(&format!("the message {text:?}"), async || {
        let mut items = events(timeline).await.into_iter();
        Ok(items.find(|item| item.is_remote_event() && text_of(item) == Some(text)))
    })
    .await
}
