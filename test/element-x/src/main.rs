//! Uses a homeserver as Element X does, through the same SDK, and fails at the first surprise.

mod browser;
mod chat;
mod phone;
mod push;
mod qr;
mod recovery;
mod refusals;
mod session;
mod wait;

use anyhow::{Result, bail};
use matrix_sdk::ruma::OwnedServerName;
use reqwest::Certificate;
use url::Url;

use crate::{phone::Phone, refusals::Refusals};

/// What `journey.test.ts` has started.
pub struct Stage {
    pub server_name: OwnedServerName,
    pub gateway: Url,
    authority: Certificate,
}

impl Stage {
    fn from_arguments() -> Result<Self> {
        let arguments: Vec<String> = std::env::args().skip(1).collect();
        let [server_name, authority, gateway] = arguments.as_slice() else {
            bail!("expected a server name, a certificate authority's file and a gateway's URL");
        };
        Ok(Self {
            server_name: server_name.parse()?,
            gateway: gateway.parse()?,
            authority: Certificate::from_pem(&std::fs::read(authority)?)?,
        })
    }

    /// Trusts the test's own authority and no other.
    pub fn http(&self) -> reqwest::ClientBuilder {
        reqwest::Client::builder().no_proxy().tls_certs_only([self.authority.clone()])
    }
}

async fn step<T>(title: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let started = std::time::Instant::now();
    let outcome = Box::pin(work).await;
    let verdict = if outcome.is_ok() { "ok" } else { "FAILED" };
    println!("{verdict:6} {title} ({:.1?})", started.elapsed());
    outcome
}

async fn journey(stage: &Stage, refusals: &Refusals) -> Result<()> {
    step("discover the server", session::discover(stage)).await?;
    let alice = step("sign Alice up", Phone::sign_up(stage, "alice")).await?;
    let bob = step("sign Bob up", Phone::sign_up(stage, "bob")).await?;

    let room = step("invite and join", chat::meet(&alice, &bob)).await?;
    step("list more than a page of rooms", chat::fill_room_list(&alice)).await?;
    step("exchange encrypted messages", chat::converse(&alice, &bob, &room)).await?;
    step("resolve a notification", push::notify(stage, &alice, &bob, &room)).await?;
    step("hear only of a mention", push::mentions_only(stage, &alice, &bob, &room)).await?;
    step("refresh a token", refusals.during_refresh(session::refresh(&alice, &bob, &room))).await?;

    let key = step("set up recovery", recovery::enable(&alice)).await?;
    let laptop = step("sign in by scanning a QR code", qr::new_device_scans(stage, &alice)).await?;
    step("arrive verified", qr::arrives_verified(laptop, &alice, &bob, &room)).await?;
    let laptop = step("sign in by showing a QR code", qr::old_device_scans(stage, &alice)).await?;
    step("arrive verified", qr::arrives_verified(laptop, &alice, &bob, &room)).await?;

    // Asleep, it cannot back up new room keys, so the tablet has to be sent them.
    alice.stop().await?;
    let tablet = step("sign in on a second device", Phone::sign_in(stage, "alice")).await?;
    step("recover keys and read the history", recovery::recover(&tablet, &bob, &room, &key))
        .await?;
    step("log out", session::log_out(stage, &tablet, &alice, &bob)).await?;

    bob.stop().await
}

#[tokio::main]
async fn main() -> Result<()> {
    let refusals = Refusals::watch();
    let outcome = journey(&Stage::from_arguments()?, &refusals).await;
    outcome.and(refusals.report())
}
