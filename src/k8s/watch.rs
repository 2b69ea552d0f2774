//! kube-runtime's watcher, with back-off, one log line for each fault, and metrics. It never gives up.

use std::{future::ready, sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client,
    core::Selector,
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{ApiClient, ApiError, ErrorKind, client::WATCH_SECONDS, read::Object};
use crate::{backoff, telemetry::metrics::LastSeen};

const PAGE_SIZE: u32 = 100;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const MAX_RETRY: Duration = Duration::from_secs(20);
/// A watch that ran for this long without an error was healthy, so its back-off starts afresh.
const HEALTHY_AFTER: Duration = Duration::from_secs(60);

/// After this many broken connections with no event between them, something on the way may be breaking every watch,
/// and a list may still get through.
const MAX_BREAKS: u32 = 5;

/// An API server that was away for this long may have come back on a restored etcd, whose versions mean something else.
const OUTAGE: Duration = Duration::from_secs(3);

/// Which objects to watch.
pub struct Target<K> {
    /// The name in logs and metrics. It begins with the resource as RBAC spells it.
    name: String,
    api: Box<dyn FnOnce(Client) -> Api<K> + Send>,
    config: watcher::Config,
}

impl<K: Object> Target<K> {
    pub fn all(name: &str) -> Self {
        let config = watcher::Config::default().page_size(PAGE_SIZE).timeout(WATCH_SECONDS);
        Self { name: name.into(), api: Box::new(Api::all), config }
    }

    pub fn in_namespace(name: &str, namespace: &str) -> Self
    where
        K: Object<Scope = NamespaceResourceScope>,
    {
        let namespace = namespace.to_owned();
        Self { api: Box::new(move |client| Api::namespaced(client, &namespace)), ..Self::all(name) }
    }

    pub fn in_pages_of(self, objects: u32) -> Self {
        Self { config: self.config.page_size(objects), ..self }
    }

    pub fn with_labels(self, selector: &Selector) -> Self {
        Self { config: self.config.labels_from(selector), ..self }
    }
}

pub struct Watch<T> {
    pub events: BoxStream<'static, T>,
    pub fault: WatchFault,
    /// Makes it list every object again.
    pub list_again: Arc<Notify>,
}

/// Why a watch is failing, if it is.
#[derive(Clone, Default)]
pub struct WatchFault(Arc<Mutex<Option<String>>>);

impl WatchFault {
    pub fn advice(&self) -> Option<String> {
        self.0.lock().clone()
    }
}

pub fn watch<K: Object>(api: &ApiClient, target: Target<K>) -> Result<Watch<Event<K>>, ApiError> {
    let task = format!("list and watch {}", target.name);
    let last_seen = api.metrics.register_watch(&target.name);
    let fault = WatchFault::default();
    // A watch that resumes on a quiet cluster gives no event, so the response itself must count as the recovery.
    let on_success = {
        let (errors, task, last_seen, fault) =
            (api.errors.clone(), task.clone(), last_seen.clone(), fault.clone());
        move || {
            last_seen.touch();
            fault.0.lock().take();
            errors.succeeded(&task);
        }
    };
    let api = api.fork(on_success)?;
    let objects = (target.api)(api.client.clone());
    let list_again = Arc::new(Notify::new());
    let watcher = Watcher {
        events: watcher::watcher(objects.clone(), target.config.clone()).boxed(),
        objects,
        config: target.config,
        api,
        name: target.name,
        task,
        last_seen,
        fault: fault.clone(),
        list_again: list_again.clone(),
        failures: 0,
        breaks: 0,
        resumed_at: Instant::now(),
        failing_since: Instant::now(),
    };
    let events =
        futures::stream::unfold(watcher, |mut watcher| async { Some((watcher.next().await, watcher)) });
    Ok(Watch { events: events.boxed(), fault, list_again })
}

/// Watches the one object that has this name. It yields `None` while there is no such object.
pub fn watch_one<K: Object>(
    api: &ApiClient,
    target: Target<K>,
    name: &str,
) -> Result<Watch<Option<K>>, ApiError> {
    let config = target.config.fields(&format!("metadata.name={name}"));
    let Watch { events, fault, list_again } = watch(api, Target { config, ..target })?;
    let mut listed = None;
    let current = move |event| match event {
        Event::Init => {
            listed = None;
            None
        }
        Event::InitApply(object) => {
            listed = Some(object);
            None
        }
        Event::InitDone => Some(listed.take()),
        Event::Apply(object) => Some(Some(object)),
        Event::Delete(_) => Some(None),
    };
    Ok(Watch { events: events.map(current).filter_map(ready).boxed(), fault, list_again })
}

struct Watcher<K> {
    events: BoxStream<'static, watcher::Result<Event<K>>>,
    objects: Api<K>,
    config: watcher::Config,
    api: ApiClient,
    name: String,
    task: String,
    last_seen: LastSeen,
    fault: WatchFault,
    list_again: Arc<Notify>,
    failures: u32,
    breaks: u32,
    resumed_at: Instant,
    failing_since: Instant,
}

impl<K: Object> Watcher<K> {
    async fn next(&mut self) -> Event<K> {
        loop {
            let event = tokio::select! {
                biased;
                () = self.list_again.notified() => {
                    self.start_over();
                    continue;
                }
                event = self.events.next() => event,
            };
            // kube's watcher never ends, but if it did, listing again would be the remedy.
            match event.unwrap_or(Err(watcher::Error::NoResourceVersion)) {
                // This one comes before any request is sent, so it is no sign of life.
                Ok(Event::Init) => return Event::Init,
                Ok(event) => {
                    self.last_seen.touch();
                    self.breaks = 0;
                    return event;
                }
                Err(error) => self.recover(error).await,
            }
        }
    }

    fn start_over(&mut self) {
        self.events = watcher::watcher(self.objects.clone(), self.config.clone()).boxed();
    }

    async fn recover(&mut self, error: watcher::Error) {
        if self.resumed_at.elapsed() > HEALTHY_AFTER {
            self.failures = 0;
            self.breaks = 0;
        }
        let is_first_failure = self.fault.advice().is_none();
        if is_first_failure {
            self.failing_since = Instant::now();
        }
        let (error, can_resume) = self.classify(error);
        let may_be_away = !is_first_failure && !self.api.is_throttled();
        // 410 is the server's routine way to ask for a new list.
        if error.kind != ErrorKind::Expired {
            self.api.metrics.watch_errors.get_or_create(&[("watch", self.name.clone())]).inc();
            self.api.errors.failed(&self.task, &error.advice, &error.detail);
            *self.fault.0.lock() = Some(error.advice);
        }

        self.failures = self.failures.saturating_add(1);
        // The jitter keeps replicas that lost the API server together from returning to it together.
        let wait = backoff::exponential(self.failures, FIRST_RETRY, MAX_RETRY);
        self.api.wait_out_throttling().await;
        tokio::time::sleep(wait.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        if !can_resume || may_be_away && self.failing_since.elapsed() > OUTAGE {
            self.start_over();
        }
        self.resumed_at = Instant::now();
    }

    /// Also says whether the watch can go on from its last version. After an overload or a broken connection it can,
    /// and a new list would only add load. After silence it is not trusted to, since whatever swallowed one watch may
    /// swallow the next.
    fn classify(&mut self, error: watcher::Error) -> (ApiError, bool) {
        use watcher::Error::*;
        // A 504 in the stream says that the version is ahead of the server's, as after a restore of etcd.
        let is_version_unknown = matches!(&error, WatchError(status) if status.code == 504);
        let cause = match error {
            InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause) => cause,
            WatchError(status) => kube::Error::Api(status),
            NoResourceVersion => kube::Error::Service(error.into()),
        };
        let error = ApiError::new(&self.task, &self.api.server, &cause);
        let was_answered = matches!(cause, kube::Error::Api(_));
        self.breaks = if was_answered { 0 } else { self.breaks.saturating_add(1) };
        let can_resume =
            error.kind == ErrorKind::Unavailable && !is_version_unknown && self.breaks < MAX_BREAKS;
        (error, can_resume)
    }
}
