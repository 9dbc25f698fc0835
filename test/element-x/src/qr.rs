//! A signed-in device lets a new one in by a QR code, and hands it the account's secrets.
//! <https://github.com/matrix-org/matrix-spec-proposals/pull/4108>

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::{Stream, StreamExt, TryFutureExt};
use matrix_sdk::{
    Client,
    authentication::oauth::qrcode::{
        GeneratedQrProgress, GrantLoginProgress, LoginProgress, QrCodeData, QrProgress,
    },
    encryption::VerificationState,
    ruma::{RoomId, api::FeatureFlag},
};
use tokio::{sync::SetOnce, time::timeout, try_join};
use url::Url;

use crate::{
    Stage,
    browser::Page,
    chat,
    phone::Phone,
    session::{PASSWORD, app_metadata, connect},
    wait::until,
};

/// The devices poll once a second, and for tokens once in five.
const PATIENCE: Duration = Duration::from_secs(90);

/// The user, who carries between the two screens what the server must not see.
struct Person<'a> {
    stage: &'a Stage,
    name: &'a str,
    qr_code: SetOnce<Vec<u8>>,
    check_code: SetOnce<u8>,
    user_code: SetOnce<String>,
}

/// What a device shows while the secure channel is set up. It depends on which device scans.
trait Screen {
    async fn show(self, person: &Person) -> Result<()>;
}

impl Screen for GeneratedQrProgress {
    async fn show(self, person: &Person<'_>) -> Result<()> {
        match self {
            Self::QrReady(code) => person.qr_code.set(code.to_bytes())?,
            Self::QrScanned(field) => field.send(*person.check_code.wait().await).await?,
        }
        Ok(())
    }
}

impl Screen for QrProgress {
    async fn show(self, person: &Person<'_>) -> Result<()> {
        Ok(person.check_code.set(self.check_code.to_digit())?)
    }
}

impl<'a> Person<'a> {
    fn new(stage: &'a Stage, phone: &'a Phone) -> Self {
        Self {
            stage,
            name: phone.user_id().localpart(),
            qr_code: SetOnce::new(),
            check_code: SetOnce::new(),
            user_code: SetOnce::new(),
        }
    }

    async fn scan(&self) -> Result<QrCodeData> {
        Ok(QrCodeData::from_bytes(self.qr_code.wait().await)?)
    }

    async fn watch_new_device(
        &self,
        screens: impl Stream<Item = LoginProgress<impl Screen>>,
    ) -> Result<()> {
        let mut screens = pin!(screens);
        loop {
            match screens.next().await.context("the new device gave up")? {
                LoginProgress::EstablishingSecureChannel(screen) => screen.show(self).await?,
                LoginProgress::WaitingForToken { user_code } => {
                    return Ok(self.user_code.set(user_code)?);
                }
                _ => {}
            }
        }
    }

    async fn watch_old_device(
        &self,
        screens: impl Stream<Item = GrantLoginProgress<impl Screen>>,
    ) -> Result<()> {
        let mut screens = pin!(screens);
        loop {
            match screens.next().await.context("the old device gave up")? {
                GrantLoginProgress::EstablishingSecureChannel(screen) => screen.show(self).await?,
                GrantLoginProgress::WaitingForAuth { verification_uri } => {
                    return self.allow(verification_uri).await;
                }
                _ => {}
            }
        }
    }

    async fn allow(&self, link: Url) -> Result<()> {
        let typed = [("Username", self.name), ("Password", PASSWORD)];
        let consent = Page::open(self.stage, link).await?.submit(&typed, "Sign in").await?;
        let text = consent.text()?;
        ensure!(text.contains(self.user_code.wait().await), "the consent page says: {text}");
        consent.submit(&[], "Allow").await?;
        Ok(())
    }
}

/// Element X's "Link new device": the signed-in device shows the code.
pub async fn new_device_scans(stage: &Stage, old: &Phone) -> Result<Client> {
    ensure!(old.client.unstable_features().await?.contains(&FeatureFlag::Msc4108));
    let (person, new) = (Person::new(stage, old), connect(stage).await?);
    let (old_oauth, new_oauth, app) = (old.client.oauth(), new.oauth(), app_metadata()?.into());

    let grant = old_oauth.grant_login_with_qr_code().generate();
    let old_screens = person.watch_old_device(grant.subscribe_to_progress());
    let log_in = async {
        let code = person.scan().await?;
        let login = new_oauth.login_with_qr_code(Some(&app)).scan(&code);
        let new_screens = person.watch_new_device(login.subscribe_to_progress());
        try_join!(new_screens, login.into_future().err_into())
    };
    timeout(PATIENCE, async { try_join!(old_screens, grant.into_future().err_into(), log_in) })
        .await??;
    Ok(new)
}

/// For a new device with no camera, which shows the code itself.
pub async fn old_device_scans(stage: &Stage, old: &Phone) -> Result<Client> {
    let (person, new) = (Person::new(stage, old), connect(stage).await?);
    let (old_oauth, new_oauth, app) = (old.client.oauth(), new.oauth(), app_metadata()?.into());

    let login = new_oauth.login_with_qr_code(Some(&app)).generate();
    let new_screens = person.watch_new_device(login.subscribe_to_progress());
    let grant = async {
        let code = person.scan().await?;
        let grant = old_oauth.grant_login_with_qr_code().scan(&code);
        let old_screens = person.watch_old_device(grant.subscribe_to_progress());
        try_join!(old_screens, grant.into_future().err_into())
    };
    timeout(PATIENCE, async { try_join!(new_screens, login.into_future().err_into(), grant) })
        .await??;
    Ok(new)
}

/// The new device needs no recovery key and no comparison of emoji.
pub async fn arrives_verified(
    new: Client,
    old: &Phone,
    friend: &Phone,
    room: &RoomId,
) -> Result<()> {
    let new = Phone::start(new).await?;
    assert_eq!(new.user_id(), old.user_id());
    let encryption = new.client.encryption();
    assert!(encryption.cross_signing_status().await.context("no identity")?.is_complete());
    assert!(encryption.backups().are_enabled().await);
    until("the device to be verified", async || {
        Ok(encryption.verification_state().get() == VerificationState::Verified)
    })
    .await?;
    until("the old device to trust it", async || {
        Ok(old.view_of(&new).await?.is_some_and(|device| device.is_verified()))
    })
    .await?;
    until("a friend to see the device's signature", async || {
        Ok(friend.view_of(&new).await?.is_some_and(|device| device.is_cross_signed_by_owner()))
    })
    .await?;
    until("the room", async || Ok(new.room(room).is_ok())).await?;
    let device_id = new.client.device_id().context("no device")?;
    chat::tell(friend, &new, room, &format!("Did the code work, {device_id}?")).await?;
    encryption.backups().wait_for_steady_state().await?;
    new.stop().await?;
    Ok(new.client.logout().await?)
}
