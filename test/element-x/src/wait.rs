use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};

/// Shorter than the SDK's 30-second poll, so that a sync which nothing wakes is a failure.
const PATIENCE: Duration = Duration::from_secs(25);

/// Looks until there is something to find.
pub async fn find<T>(what: &str, look: impl AsyncFn() -> Result<Option<T>>) -> Result<T> {
    let looking = async {
        loop {
            if let Some(found) = look().await? {
                return Ok(found);
            }
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(PATIENCE, looking).await.with_context(|| format!("waiting for {what}"))?
}

pub async fn until(what: &str, holds: impl AsyncFn() -> Result<bool>) -> Result<()> {
    find(what, async || Ok(holds().await?.then_some(()))).await
}
