//! The SDK shrugs off many error replies. This reads them from its traces, so that none is missed.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::{Result, ensure};
use tracing::{
    Level, Subscriber,
    field::Field,
    span::{Attributes, Id, Record},
};
use tracing_subscriber::{
    EnvFilter, Layer, filter::Targets, fmt, layer::Context, prelude::*, registry::LookupSpan,
};

/// The starts of the replies that a correct server gives too.
const EXPECTED: [&str; 5] = [
    // The SDK asks for account data and a backup before there are any.
    "404 GET /_matrix/client/v3/user/{user}/account_data/",
    "404 GET /_matrix/client/v3/room_keys/version",
    // Messages and their keys come by separate connections. If the key is later, it tries the backup.
    "404 GET /_matrix/client/v3/room_keys/keys/",
    // Before it lets a new device in by QR code, the old one checks that the device's ID is free.
    "404 GET /_matrix/client/v3/devices/",
    // A sync that waits through two refreshes has lost its token. The SDK refreshes and retries.
    "401 during a refresh,",
];

#[derive(Clone, Default)]
pub struct Refusals(Arc<Mutex<Tally>>);

#[derive(Default)]
struct Tally {
    refreshing: bool,
    replies: usize,
    refused: BTreeMap<String, usize>,
}

#[derive(Default)]
struct Fields(BTreeMap<&'static str, String>);

impl Refusals {
    /// Also prints the SDK's log, if `RUST_LOG` asks for it.
    pub fn watch() -> Self {
        let refusals = Self::default();
        let requests = Targets::new().with_target("matrix_sdk::http_client", Level::INFO);
        let log = EnvFilter::try_from_default_env().ok().map(|it| fmt::layer().with_filter(it));
        tracing_subscriber::registry()
            .with(refusals.clone().with_filter(requests))
            .with(log)
            .init();
        refusals
    }

    pub async fn during_refresh<T>(&self, work: impl Future<Output = T>) -> T {
        self.tally().refreshing = true;
        let outcome = work.await;
        self.tally().refreshing = false;
        outcome
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.0.lock().expect("no panic while counting")
    }

    pub fn report(&self) -> Result<()> {
        let Tally { replies, refused, .. } = &*self.tally();
        println!("\nOf {replies} replies to the SDK, these were errors:");
        for (reply, count) in refused {
            println!("{count:4} × {reply}");
        }
        ensure!(*replies > 0, "the SDK's traces show no reply");
        for reply in refused.keys() {
            ensure!(EXPECTED.iter().any(|start| reply.starts_with(start)), "unexpected: {reply}");
        }
        Ok(())
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Refusals {
    fn on_new_span(&self, _: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        context.span(id).expect("an open span").extensions_mut().insert(Fields::default());
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        let span = context.span(id).expect("an open span");
        let mut extensions = span.extensions_mut();
        let Fields(fields) = extensions.get_mut().expect("set when the span began");
        values.record(&mut |field: &Field, value: &dyn Debug| {
            fields.insert(field.name(), format!("{value:?}").replace('"', ""));
        });
        let Some(status) = fields.remove("status") else { return };

        let mut tally = self.tally();
        tally.replies += 1;
        if !status.starts_with('2') {
            let (method, path) = (&fields["method"], path_of(&fields["uri"]));
            let when = if tally.refreshing && status == "401" { " during a refresh," } else { "" };
            let reply = format!("{status}{when} {method} {path}");
            *tally.refused.entry(reply).or_default() += 1;
        }
    }
}

fn path_of(uri: &str) -> String {
    let segments = uri.split('/').skip(3);
    segments.map(|it| format!("/{}", if it.starts_with('@') { "{user}" } else { it })).collect()
}
