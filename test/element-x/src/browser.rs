//! Enough of a browser for the server's pages: cookies, redirects, forms and links.

use anyhow::{Context, Result, ensure};
use scraper::{ElementRef, Html, Selector};
use url::Url;

use crate::Stage;

pub struct Page {
    http: reqwest::Client,
    url: Url,
    html: Html,
}

impl Page {
    /// Opens `url` in a browser that has no cookies yet.
    pub async fn open(stage: &Stage, url: Url) -> Result<Self> {
        let http = stage.http().cookie_store(true).build()?;
        Self::load(&http, http.get(url)).await
    }

    async fn load(http: &reqwest::Client, request: reqwest::RequestBuilder) -> Result<Self> {
        let response = request.send().await?;
        let (status, url) = (response.status(), response.url().clone());
        let html = Html::parse_document(&response.text().await?);
        let page = Self { http: http.clone(), url, html };
        ensure!(status.is_success(), "{status} from {}: {}", page.url, page.text()?);
        Ok(page)
    }

    pub fn text(&self) -> Result<String> {
        Ok(self.labelled("main", "")?.text().collect())
    }

    pub fn link(&self, label: &str) -> Result<Url> {
        let href = self.labelled("a", label)?.attr("href").context("the link leads nowhere")?;
        Ok(self.url.join(href)?)
    }

    /// Types into the fields with these labels, and presses the button.
    pub async fn submit(&self, typed: &[(&str, &str)], button: &str) -> Result<Self> {
        let button = self.labelled("button", button)?;
        let form = button
            .ancestors()
            .filter_map(ElementRef::wrap)
            .find(|element| element.value().name() == "form")
            .context("the button is in no form")?;

        let mut fields: Vec<_> = form
            .select(&selector("input[type=hidden]"))
            .chain([button])
            .filter_map(|element| element.attr("name").zip(element.attr("value")))
            .collect();
        for (label, text) in typed {
            let id = self.labelled("label", label)?.attr("for").context("a label for nothing")?;
            let input = form.select(&selector(&format!("#{id}"))).next();
            fields.push((input.and_then(|it| it.attr("name")).context("no such field")?, text));
        }

        let action = self.url.join(form.attr("action").unwrap_or_default())?;
        let request = self.http.post(action).header("Sec-Fetch-Site", "same-origin").form(&fields);
        Self::load(&self.http, request).await
    }

    fn labelled(&self, tag: &str, label: &str) -> Result<ElementRef<'_>> {
        self.html
            .select(&selector(tag))
            .find(|element| element.text().collect::<String>().starts_with(label))
            .with_context(|| format!("no <{tag}> saying {label:?} at {}", self.url))
    }
}

fn selector(css: &str) -> Selector {
    Selector::parse(css).expect("a valid selector")
}
