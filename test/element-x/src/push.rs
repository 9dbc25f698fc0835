//! A message reaches a phone whose app is asleep.
//! <https://spec.matrix.org/v1.19/client-server-api/#push-notifications>

use anyhow::{Context, Result, bail};
use matrix_sdk::{
    notification_settings::RoomNotificationMode,
    ruma::{
        EventId, RoomId,
        api::client::push::{PusherIds, PusherInit, PusherKind},
        events::{Mentions, room::message::RoomMessageEventContent},
        push::{HttpPusherData, PushFormat, RuleKind},
    },
};
use matrix_sdk_ui::notification_client::{
    NotificationClient, NotificationProcessSetup, NotificationStatus, RawNotificationEvent,
};
use serde_json::{Value, json};

use crate::{Stage, chat::ROOM_NAME, phone::Phone, wait::find};

const PUSH_KEY: &str = "a-phone";
const TEXT: &str = "Frost tonight!";

/// What Element X on iOS has the gateway pass on to Apple.
fn default_payload() -> Value {
    json!({ "aps": { "mutable-content": 1, "alert": { "loc-key": "Notification", "loc-args": [] } } })
}

async fn register_pusher(stage: &Stage, phone: &Phone) -> Result<()> {
    let mut data = HttpPusherData::new(stage.gateway.join("_matrix/push/v1/notify")?.into());
    data.format = Some(PushFormat::EventIdOnly);
    data.data.insert("default_payload".to_owned(), default_payload());
    let pusher = PusherInit {
        ids: PusherIds::new(PUSH_KEY.to_owned(), "org.example.journey".to_owned()),
        kind: PusherKind::Http(data),
        app_display_name: "Journey".to_owned(),
        device_display_name: "Phone".to_owned(),
        profile_tag: None,
        lang: "en".to_owned(),
    };
    Ok(phone.client.pusher().set(pusher.into(), false).await?)
}

async fn push_of(stage: &Stage, event: &EventId) -> Result<Value> {
    let http = stage.http().build()?;
    find("a push", async || {
        let bodies: Vec<Value> =
            http.get(stage.gateway.join("received")?).send().await?.json().await?;
        let mut pushes = bodies.iter().map(|body| &body["notification"]);
        Ok(pushes.find(|push| push["event_id"] == event.as_str()).cloned())
    })
    .await
}

async fn resolver_of(phone: &Phone) -> Result<NotificationClient> {
    let setup = NotificationProcessSetup::SingleProcess { sync_service: phone.sync.clone() };
    Ok(NotificationClient::new(phone.client.clone(), setup).await?)
}

pub async fn notify(stage: &Stage, sender: &Phone, sleeper: &Phone, room: &RoomId) -> Result<()> {
    register_pusher(stage, sleeper).await?;
    sleeper.stop().await?;

    // With a new room key, the notification client has to fetch to-device messages too.
    let room = sender.room(room)?;
    room.discard_room_key().await?;
    let sent = room.send(RoomMessageEventContent::text_plain(TEXT)).await?.response.event_id;

    let push = push_of(stage, &sent).await?;
    assert_eq!(push["counts"]["unread"], 1);
    assert_eq!(push["devices"][0]["pushkey"], PUSH_KEY);
    assert_eq!(push["devices"][0]["data"]["default_payload"], default_payload());
    assert!(push.get("content").is_none() && push.get("sender").is_none(), "too much in {push}");

    let room_id = RoomId::parse(push["room_id"].as_str().context("no room ID")?)?;
    let event_id = EventId::parse(push["event_id"].as_str().context("no event ID")?)?;
    let resolver = resolver_of(sleeper).await?;
    // `get_notification` would hide a failure of the first way by trying the second.
    for status in [
        resolver.get_notification_with_sliding_sync(&room_id, &event_id).await?,
        resolver.get_notification_with_context(&room_id, &event_id).await?,
    ] {
        let NotificationStatus::Event(item) = status else { bail!("resolved to {status:?}") };
        let RawNotificationEvent::Timeline(raw) = &item.raw_event else { bail!("an invitation") };
        let event: Value = serde_json::from_str(raw.json().get())?;
        assert_eq!(event["content"]["body"], TEXT);
        assert_eq!(item.event.sender(), sender.user_id());
        assert_eq!(item.sender_display_name.as_deref(), Some(sender.user_id().localpart()));
        assert_eq!(item.room_computed_display_name, ROOM_NAME);
        assert_eq!(item.joined_members_count, 2);
        assert_eq!(item.is_noisy, Some(true));
    }

    sleeper.sync.start().await;
    Ok(())
}

/// The server pushes every encrypted message (MSC4028), and the phone shows only the mention.
pub async fn mentions_only(
    stage: &Stage,
    sender: &Phone,
    sleeper: &Phone,
    room: &RoomId,
) -> Result<()> {
    // Element X warns that the setting will not work unless it finds this rule.
    let settings = sleeper.client.notification_settings().await;
    let rule = ".org.matrix.msc4028.encrypted_event";
    assert!(settings.is_push_rule_enabled(RuleKind::Override, rule).await?);
    let mode = RoomNotificationMode::MentionsAndKeywordsOnly;
    settings.set_room_notification_mode(room, mode).await?;
    sleeper.stop().await?;

    let chatter = RoomMessageEventContent::text_plain(TEXT);
    let mentions = Mentions::with_user_ids([sleeper.user_id().to_owned()]);
    let mention = chatter.clone().add_mentions(mentions);
    for (content, is_shown) in [(chatter, false), (mention, true)] {
        let sent = sender.room(room)?.send(content).await?.response.event_id;
        push_of(stage, &sent).await?;
        match (resolver_of(sleeper).await?.get_notification(room, &sent).await?, is_shown) {
            (NotificationStatus::Event(_), true) => {}
            (NotificationStatus::EventFilteredOut, false) => {}
            (status, _) => bail!("resolved to {status:?}"),
        }
    }

    sleeper.sync.start().await;
    Ok(())
}
