//! One installation of the app: a signed-in client and its sync service.

use std::{pin::pin, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use futures_util::StreamExt;
use matrix_sdk::{
    Client, Room,
    encryption::identities::Device,
    ruma::{RoomId, UserId},
};
use matrix_sdk_ui::{
    Timeline,
    eyeball_im::VectorDiff,
    room_list_service::{RoomListLoadingState, filters::new_filter_non_left},
    sync_service::{State, SyncService},
    timeline::RoomExt,
};

use crate::{
    Stage,
    session::{Account, authorise},
    wait::until,
};

pub struct Phone {
    pub client: Client,
    pub sync: Arc<SyncService>,
}

impl Phone {
    pub async fn sign_up(stage: &Stage, name: &str) -> Result<Self> {
        let phone = Self::start(authorise(stage, name, Account::New).await?).await?;
        assert!(phone.room_list().await?.is_empty());
        Ok(phone)
    }

    pub async fn sign_in(stage: &Stage, name: &str) -> Result<Self> {
        Self::start(authorise(stage, name, Account::Existing).await?).await
    }

    pub async fn start(client: Client) -> Result<Self> {
        client.encryption().wait_for_e2ee_initialization_tasks().await;
        let sync = Arc::new(SyncService::builder(client.clone()).build().await?);
        sync.start().await;
        let list = sync.room_list_service().all_rooms().await?;
        until("the room list to load", async || {
            Ok(matches!(list.loading_state().get(), RoomListLoadingState::Loaded { .. }))
        })
        .await?;
        Ok(Self { client, sync })
    }

    /// The service does not restart after an error, so one that is running has met none.
    pub async fn stop(&self) -> Result<()> {
        let state = self.sync.state().get();
        ensure!(matches!(state, State::Running), "the sync service is {state:?}");
        self.sync.stop().await;
        Ok(())
    }

    pub fn user_id(&self) -> &UserId {
        self.client.user_id().expect("a phone is signed in")
    }

    pub fn room(&self, room: &RoomId) -> Result<Room> {
        self.client.get_room(room).context("the room is unknown")
    }

    /// The names on the app's first screen, from the top.
    pub async fn room_list(&self) -> Result<Vec<String>> {
        let list = self.sync.room_list_service().all_rooms().await?;
        let (changes, controller) = list.entries_with_dynamic_adapters(100);
        controller.set_filter(Box::new(new_filter_non_left()));
        let first = pin!(changes).next().await.unwrap_or_default();
        let [VectorDiff::Reset { values }] = first.as_slice() else {
            bail!("the room list did not begin with its contents");
        };
        Ok(values.iter().map(|room| room.name().unwrap_or_default()).collect())
    }

    /// Does what tapping a room does.
    pub async fn open(&self, room: &RoomId) -> Result<Timeline> {
        self.sync.room_list_service().subscribe_to_rooms(&[room]).await;
        Ok(self.room(room)?.timeline().await?)
    }

    /// What this phone has learnt of another's keys.
    pub async fn view_of(&self, other: &Phone) -> Result<Option<Device>> {
        let device_id = other.client.device_id().context("no device")?;
        Ok(self.client.encryption().get_device(other.user_id(), device_id).await?)
    }
}
