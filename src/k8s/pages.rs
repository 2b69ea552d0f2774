//! Lists a page at a time, so that a caller which keeps little needs little memory.

use futures::{AsyncBufRead, AsyncBufReadExt, future::try_join, io::copy_buf};
use kube::{
    Api,
    api::{ListParams, ObjectList},
    core::{ListMeta, Request},
};
use serde::Deserialize;

use super::{ApiClient, ApiError, read::Object};

/// As for kubectl. An API server counts all that is left for each page, so smaller ones make a long list much slower.
pub const PAGE_SIZE: u32 = 500;
/// For the controller, whose memory is limited. kube's watcher holds a page up to three times over while it parses it,
/// and a Node may have 256 KiB of annotations. Streaming lists are no way out, because they need a newer etcd than many
/// clusters have.
pub const NODES_ON_A_SMALL_PAGE: u32 = 15;

impl ApiClient {
    /// The next page is asked for as soon as its token is known, so the API server makes it while this one is parsed.
    pub(super) async fn for_each<K: Object>(
        &self,
        api: Api<K>,
        params: ListParams,
        mut each: impl FnMut(K),
    ) -> Result<(), ApiError> {
        let task = format!("list {}", K::plural(&()));
        let params = ListParams { limit: params.limit.or(Some(PAGE_SIZE)), ..params };
        let ask = |continue_token| {
            self.call(&task, self.ask_for_page(&api, ListParams { continue_token, ..params.clone() }))
        };
        let (mut page, mut text) = (ask(None).await?, Vec::new());
        loop {
            let early_token = page.early_token.take();
            let read = async {
                let list = page.read(&mut text).await;
                let list = list.map_err(|error| ApiError::new(&task, &self.server, &error))?;
                list.items.into_iter().for_each(&mut each);
                Ok(next_token(list.metadata))
            };
            page = match early_token {
                Some(token) => try_join(ask(Some(token)), read).await?.0,
                None => match read.await? {
                    Some(token) => ask(Some(token)).await?,
                    None => return Ok(()),
                },
            };
        }
    }

    /// About how many objects of a kind there are, if the API server tells.
    pub async fn count<K: Object>(&self) -> Option<usize> {
        let api = Api::<K>::all(self.client.clone());
        let page = self.ask_for_page(&api, ListParams::default().limit(1)).await.ok()?;
        let list = page.read::<K>(&mut Vec::new()).await.ok()?;
        Some(list.items.len() + usize::try_from(list.metadata.remaining_item_count.unwrap_or(0)).ok()?)
    }

    async fn ask_for_page<K: Object>(&self, api: &Api<K>, params: ListParams) -> kube::Result<Page> {
        let request = Request::new(api.resource_url()).list(&params).map_err(kube::Error::BuildRequest)?;
        let mut body = Box::pin(self.client.request_stream(request).await?);
        let early_token = token_before_items(body.fill_buf().await.map_err(kube::Error::ReadEvents)?);
        Ok(Page { body: Box::new(body), early_token })
    }
}

/// A page that has begun to arrive.
struct Page {
    body: Box<dyn AsyncBufRead + Send + Unpin>,
    /// The token for the next page, if the first bytes have it.
    early_token: Option<String>,
}

impl Page {
    /// kube's own `list` would hold the page's text three times over. Here all pages share `text`.
    async fn read<K: Object>(self, text: &mut Vec<u8>) -> kube::Result<ObjectList<K>> {
        text.clear();
        // `read_to_end` would zero all the spare room again for each chunk, which costs more than the parsing.
        copy_buf(self.body, text).await.map_err(kube::Error::ReadEvents)?;
        serde_json::from_slice(text).map_err(kube::Error::SerdeError)
    }
}

/// A list of a built-in kind has its metadata before its items. One of custom resources has it last.
fn token_before_items(start: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Head {
        metadata: ListMeta,
    }

    const ITEMS: &[u8] = br#","items":"#;
    let end = start.windows(ITEMS.len()).position(|bytes| bytes == ITEMS)?;
    let head: Head = serde_json::from_slice(&[&start[..end], b"}"].concat()).ok()?;
    next_token(head.metadata)
}

fn next_token(metadata: ListMeta) -> Option<String> {
    metadata.continue_.filter(|token| !token.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_lists_own_whole_token_is_taken_early() {
        let page =
            br#"{"kind":"PodList","metadata":{"continue":"next"},"items":[{"metadata":{"continue":"no"}}]}"#;
        let tokens: Vec<_> = (0..=page.len()).filter_map(|end| token_before_items(&page[..end])).collect();
        assert!(!tokens.is_empty() && tokens.iter().all(|token| token == "next"), "{tokens:?}");

        for page in [
            r#"{"metadata":{"continue":""},"items":[]}"#,
            r#"{"metadata":{},"items":[{"metadata":{"continue":"no"},"items":[]}]}"#,
            r#"{"apiVersion":"v1","items":[{"metadata":{"continue":"no"},"items":[]}],"metadata":{}}"#,
            r#"{"items":[{"metadata":{"continue":"no"},"items":[]}],"metadata":{}}"#,
        ] {
            assert_eq!(token_before_items(page.as_bytes()), None, "{page}");
        }
    }
}
