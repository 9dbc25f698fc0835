//! A login from discovery to its end.
//! <https://spec.matrix.org/v1.19/client-server-api/#oauth-20-api>

use anyhow::{Context, Result, ensure};
use matrix_sdk::{
    Client,
    authentication::oauth::registration::{
        ApplicationType, ClientMetadata, Localized, OAuthGrantType,
    },
    encryption::{BackupDownloadStrategy, EncryptionSettings},
    ruma::{
        RoomId, api::client::discovery::get_authorization_server_metadata::v1::Prompt, serde::Raw,
    },
    sliding_sync::{Version, VersionBuilder},
    utils::UrlOrQuery,
};
use serde_json::Value;
use url::Url;

use crate::{Stage, browser::Page, chat, phone::Phone, wait::until};

const APP_NAME: &str = "Journey";
const APP_SITE: &str = "https://journey.example.org/";
const REDIRECT_URI: &str = "org.example.journey:/callback";
pub const PASSWORD: &str = "grüne Äpfel & 100% pears";

pub enum Account {
    New,
    Existing,
}

/// A client with Element X's settings, which knows only the server's name.
pub async fn connect(stage: &Stage) -> Result<Client> {
    let builder = Client::builder()
        .http_client(stage.http().build()?)
        .server_name(&stage.server_name)
        .sliding_sync_version_builder(VersionBuilder::DiscoverNative)
        .handle_refresh_tokens()
        .with_encryption_settings(EncryptionSettings {
            auto_enable_cross_signing: true,
            auto_enable_backups: true,
            backup_download_strategy: BackupDownloadStrategy::AfterDecryptionFailure,
        });
    Ok(builder.build().await?)
}

pub async fn discover(stage: &Stage) -> Result<()> {
    let client = connect(stage).await?;
    assert_eq!(client.homeserver().as_str(), format!("https://{}/", stage.server_name));
    assert!(matches!(client.sliding_sync_version(), Version::Native));

    let metadata = client.oauth().server_metadata().await?;
    assert_eq!(metadata.issuer, client.homeserver());
    assert!(metadata.prompt_values_supported.contains(&Prompt::Create));
    assert!(metadata.account_management_uri.is_some());
    Ok(())
}

pub fn app_metadata() -> Result<Raw<ClientMetadata>> {
    let redirect_uris = vec![REDIRECT_URI.parse()?];
    let mut metadata = ClientMetadata::new(
        ApplicationType::Native,
        vec![OAuthGrantType::AuthorizationCode { redirect_uris }, OAuthGrantType::DeviceCode],
        Localized::new(APP_SITE.parse()?, []),
    );
    metadata.client_name = Some(Localized::new(APP_NAME.to_owned(), []));
    Ok(Raw::new(&metadata)?)
}

/// Registers the app, and goes through the server's pages as `name`.
pub async fn authorise(stage: &Stage, name: &str, account: Account) -> Result<Client> {
    let client = connect(stage).await?;
    let oauth = client.oauth();
    let login = oauth.login(Url::parse(REDIRECT_URI)?, None, Some(app_metadata()?.into()), None);

    let typed = [("Username", name), ("Password", PASSWORD), ("Repeat it", PASSWORD)];
    let (login, typed, button) = match account {
        Account::New => (login.prompt(vec![Prompt::Create]), &typed[..], "Create account"),
        Account::Existing => (login, &typed[..2], "Sign in"),
    };
    let consent = Page::open(stage, login.build().await?.url).await?.submit(typed, button).await?;

    let user_id = format!("@{name}:{}", stage.server_name);
    let text = consent.text()?;
    ensure!(text.contains(APP_NAME) && text.contains(&user_id), "the consent page says: {text}");
    let callback = consent.submit(&[], "Allow").await?.link("Return to")?;
    assert!(callback.as_str().starts_with(REDIRECT_URI));
    oauth.finish_login(UrlOrQuery::Url(callback)).await?;

    let identity = client.whoami().await?;
    assert_eq!(identity.user_id, user_id);
    assert_eq!(identity.device_id.as_deref(), client.device_id());
    Ok(client)
}

/// Twice, to show that the refresh token which comes from a refresh works too.
pub async fn refresh(phone: &Phone, friend: &Phone, room: &RoomId) -> Result<()> {
    for _ in 0..2 {
        let old = phone.client.session_tokens().context("no tokens")?;
        phone.client.refresh_access_token().await?;
        let new = phone.client.session_tokens().context("no tokens")?;
        assert_ne!(new.access_token, old.access_token);
        assert_ne!(new.refresh_token, old.refresh_token);
        assert_eq!(phone.client.whoami().await?.device_id.as_deref(), phone.client.device_id());
    }
    chat::tell(friend, phone, room, "Are you still there?").await?;
    chat::tell(phone, friend, room, "Yes, with a new token").await
}

pub async fn log_out(stage: &Stage, leaving: &Phone, other: &Phone, friend: &Phone) -> Result<()> {
    let token = leaving.client.access_token().context("no token")?;
    leaving.stop().await?;
    leaving.client.logout().await?;

    let whoami = leaving.client.homeserver().join("_matrix/client/v3/account/whoami")?;
    let reply = stage.http().build()?.get(whoami).bearer_auth(token).send().await?;
    assert_eq!(reply.status(), 401);
    let refusal: Value = reply.json().await?;
    assert_eq!(refusal["errcode"], "M_UNKNOWN_TOKEN");
    assert_ne!(refusal["soft_logout"], true);

    let refusal = leaving.client.refresh_access_token().await.err().context("it refreshed")?;
    ensure!(refusal.to_string().contains("invalid_grant"), "refreshing failed with: {refusal}");

    let devices = other.client.devices().await?.devices;
    let remaining: Vec<_> = devices.iter().map(|device| Some(&*device.device_id)).collect();
    assert_eq!(remaining, [other.client.device_id()]);
    until("a friend to forget the device", async || Ok(friend.view_of(leaving).await?.is_none()))
        .await
}
