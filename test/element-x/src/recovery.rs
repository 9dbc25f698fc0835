//! A new device gets the account's identity and room keys from a recovery key alone.
//! <https://spec.matrix.org/v1.19/client-server-api/#server-side-key-backups>

use anyhow::{Context, Result};
use matrix_sdk::{
    encryption::{VerificationState, recovery::RecoveryState},
    ruma::RoomId,
};
use matrix_sdk_ui::Timeline;

use crate::{
    chat::{self, OPENING, ROOM_COUNT, ROOM_NAME},
    phone::Phone,
    wait::until,
};

async fn until_recovery_is(state: RecoveryState, phone: &Phone) -> Result<()> {
    let recovery = phone.client.encryption().recovery();
    until(&format!("recovery to be {state:?}"), async || Ok(recovery.state() == state)).await
}

/// Returns the recovery key.
pub async fn enable(phone: &Phone) -> Result<String> {
    let encryption = phone.client.encryption();
    assert_eq!(encryption.verification_state().get(), VerificationState::Verified);
    let key = encryption.recovery().enable().await?;
    encryption.backups().wait_for_steady_state().await?;
    until_recovery_is(RecoveryState::Enabled, phone).await?;
    Ok(key)
}

async fn locked_messages(timeline: &Timeline) -> usize {
    chat::events(timeline).await.iter().filter(|item| item.content().is_unable_to_decrypt()).count()
}

async fn readable_messages(timeline: &Timeline) -> Vec<String> {
    chat::events(timeline).await.iter().filter_map(chat::text_of).map(str::to_owned).collect()
}

async fn open_from_the_start(phone: &Phone, room: &RoomId) -> Result<Timeline> {
    let timeline = phone.open(room).await?;
    until("the start of the room", async || Ok(timeline.paginate_backwards(20).await?)).await?;
    Ok(timeline)
}

pub async fn recover(phone: &Phone, friend: &Phone, room: &RoomId, key: &str) -> Result<()> {
    until("the whole room list", async || {
        let names = phone.room_list().await?;
        Ok(names.len() == ROOM_COUNT && names.iter().any(|name| name == ROOM_NAME))
    })
    .await?;

    let history = readable_messages(&open_from_the_start(friend, room).await?).await;
    assert_eq!(history[..2], OPENING);
    let timeline = open_from_the_start(phone, room).await?;
    until("a locked history", async || Ok(locked_messages(&timeline).await == history.len()))
        .await?;
    until_recovery_is(RecoveryState::Incomplete, phone).await?;
    let encryption = phone.client.encryption();
    assert_ne!(encryption.verification_state().get(), VerificationState::Verified);

    encryption.recovery().recover(key).await?;
    until_recovery_is(RecoveryState::Enabled, phone).await?;
    assert!(encryption.cross_signing_status().await.context("no identity")?.is_complete());
    until("the device to be verified", async || {
        Ok(encryption.verification_state().get() == VerificationState::Verified)
    })
    .await?;
    until("the history", async || Ok(readable_messages(&timeline).await == history)).await?;

    until("a friend to see the device's signature", async || {
        Ok(friend.view_of(phone).await?.is_some_and(|device| device.is_cross_signed_by_owner()))
    })
    .await?;
    chat::tell(friend, phone, room, "Is that a new tablet?").await
}
