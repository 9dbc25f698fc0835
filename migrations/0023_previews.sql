-- What was found at a URL. A row outlives its freshness, since clients may still ask for its image.
CREATE TABLE url_previews (
  preview_key INTEGER PRIMARY KEY AUTOINCREMENT,
  url_hash TEXT NOT NULL,
  json TEXT NOT NULL,
  -- The local media that holds its image, which is deleted with it.
  media_id TEXT,
  fetched_at INTEGER NOT NULL
) STRICT;

CREATE INDEX url_previews_by_url ON url_previews (url_hash, fetched_at);
