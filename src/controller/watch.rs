//! A watch that never gives up.

use std::{
    fmt::Debug,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Client, Resource,
    runtime::watcher::{self, Error, Event},
};
use serde::de::DeserializeOwned;

use super::link::{self, Link};
use crate::{plan::restraint::backoff, telemetry::metrics::Contact};

/// A page is held several times over while it is parsed, and the default of 500 large Nodes would be most of the
/// controller's memory. Streaming lists are no way out, because they need a newer etcd than many clusters have.
const PAGE_SIZE: u32 = 100;
/// A watch that lasted this long was healthy, and the back-off starts afresh.
const STEADY: Duration = Duration::from_secs(60);

struct Watch<K> {
    link: Link,
    name: String,
    api: Box<dyn Fn(Client) -> Api<K> + Send>,
    config: watcher::Config,
    contact: Contact,
    events: Option<BoxStream<'static, watcher::Result<Event<K>>>>,
    opened: Instant,
    failures: u32,
}

/// Watches one resource. After any fault it yields the advice that it logged, backs off, and lists again over a
/// new connection. `name` is the resource as RBAC spells it.
pub fn watch<K>(
    link: &Link,
    name: String,
    api: impl Fn(Client) -> Api<K> + Send + 'static,
    config: watcher::Config,
) -> BoxStream<'static, Result<Event<K>, String>>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let watch = Watch {
        link: link.clone(),
        contact: link.metrics.contact(&name),
        name,
        api: Box::new(api),
        config: config.page_size(PAGE_SIZE).timeout(link::WATCH_SECONDS),
        events: None,
        opened: Instant::now(),
        failures: 0,
    };
    futures::stream::unfold(watch, |mut watch| async { Some((watch.next().await, watch)) }).boxed()
}

impl<K: Resource + Clone + Debug + DeserializeOwned + Send + 'static> Watch<K> {
    async fn next(&mut self) -> Result<Event<K>, String> {
        loop {
            let error = match self.poll().await {
                Ok(Event::Init) => return Ok(Event::Init),
                Ok(event) => {
                    self.contact.touch();
                    if matches!(event, Event::InitDone) {
                        self.link.recovered(&self.task());
                    }
                    return Ok(event);
                }
                Err(error) => error,
            };
            self.events = None;
            self.failures = if self.opened.elapsed() > STEADY { 1 } else { self.failures.saturating_add(1) };
            // 410 is the server's routine way to ask for a new list.
            if link::code(&error) != Some(410) {
                self.link.metrics.watch_errors.get_or_create(&[("watch", self.name.clone())]).inc();
                return Err(self.link.complain(&self.task(), &error));
            }
        }
    }

    async fn poll(&mut self) -> kube::Result<Event<K>> {
        let events = match &mut self.events {
            Some(events) => events,
            None => {
                if self.failures > 0 {
                    tokio::time::sleep(backoff(
                        self.failures,
                        Duration::from_millis(250),
                        Duration::from_secs(20),
                    ))
                    .await;
                }
                self.opened = Instant::now();
                let api = (self.api)(self.link.client(Some(self.contact.clone()))?);
                self.events.insert(watcher::watcher(api, self.config.clone()).boxed())
            }
        };
        events.next().await.unwrap_or(Err(Error::NoResourceVersion)).map_err(|error| match error {
            Error::InitialListFailed(error) | Error::WatchStartFailed(error) | Error::WatchFailed(error) => {
                error
            }
            Error::WatchError(status) => kube::Error::Api(status),
            Error::NoResourceVersion => kube::Error::Service(error.into()),
        })
    }

    fn task(&self) -> String {
        format!("list and watch {}", self.name)
    }
}

/// Watches the one object that has this name. Yields `None` while it does not exist.
pub fn watch_one<K>(
    link: &Link,
    name: String,
    api: impl Fn(Client) -> Api<K> + Send + 'static,
    object: &str,
) -> BoxStream<'static, Result<Option<K>, String>>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let mut listed = None;
    let config = watcher::Config::default().fields(&format!("metadata.name={object}"));
    let current = move |event| {
        std::future::ready(match event {
            Ok(Event::Init) => {
                listed = None;
                None
            }
            Ok(Event::InitApply(object)) => {
                listed = Some(object);
                None
            }
            Ok(Event::InitDone) => Some(Ok(listed.take())),
            Ok(Event::Apply(object)) => Some(Ok(Some(object))),
            Ok(Event::Delete(_)) => Some(Ok(None)),
            Err(advice) => Some(Err(advice)),
        })
    };
    watch(link, name, api, config).filter_map(current).boxed()
}
