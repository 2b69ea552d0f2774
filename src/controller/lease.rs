//! Leader election on a Lease.
//!
//! Only durations on this process's own clock are compared, never timestamps between machines. The leader's right
//! to write runs from *before* it sent its last renewal, and a rival's wait from *after* it saw that renewal, so
//! the right ends at least `DURATION - TERM` before anyone else may begin.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;

use super::link::Link;

/// How long a lease must go unrenewed before another replica takes it.
const DURATION: Duration = Duration::from_secs(15);
/// How long one renewal lets the leader write.
const TERM: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const POLL_EVERY: Duration = Duration::from_secs(1);
const ATTEMPT: Duration = Duration::from_secs(4);

/// Whether this replica may write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mandate {
    None,
    Until(Instant),
    /// There is no election.
    Always,
}

impl Mandate {
    pub fn holds(self, now: Instant) -> bool {
        self == Self::Always || self.ends().is_some_and(|end| now < end)
    }

    pub fn ends(self) -> Option<Instant> {
        match self {
            Self::Until(end) => Some(end),
            _ => None,
        }
    }
}

pub struct Candidate {
    link: Link,
    api: Api<Lease>,
    name: String,
    task: String,
    identity: String,
    /// The lease as last read, and since when it has been so.
    seen: Option<(Lease, Instant)>,
}

impl Candidate {
    pub fn new(link: &Link, namespace: &str, name: &str) -> kube::Result<Self> {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "taintkeeper".into());
        // A restarted container has the same name and process id, but must not inherit the lease.
        let identity = format!("{host}_{:x}", Timestamp::now().as_nanosecond() as u32);
        Ok(Self {
            link: link.clone(),
            api: Api::namespaced(link.client(None)?, namespace),
            name: name.into(),
            task: format!("get, create and update lease {namespace}/{name}"),
            identity,
            seen: None,
        })
    }

    /// Campaigns, once `is_warm`, until `resign`. The caller must have stopped writing by then.
    pub async fn run(
        mut self,
        mandate: watch::Sender<Mandate>,
        is_warm: impl Fn() -> bool,
        resign: CancellationToken,
    ) {
        let campaign = async {
            while !is_warm() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            loop {
                let began = Instant::now();
                let result = timeout(ATTEMPT, self.try_lead()).await;
                let result = result.unwrap_or_else(|elapsed| Err(kube::Error::Service(elapsed.into())));
                let leads = self.link.check(&self.task, result);
                if let Some(leads) = leads {
                    mandate.send_replace(if leads { Mandate::Until(began + TERM) } else { Mandate::None });
                }
                tokio::time::sleep(if leads == Some(true) { RENEW_EVERY } else { POLL_EVERY }).await;
            }
        };
        resign.run_until_cancelled(campaign).await;
        if self.seen.is_some() && !matches!(timeout(RENEW_EVERY, self.release()).await, Ok(Ok(()))) {
            tracing::warn!(
                "could not release the lease; if it is held, another replica takes over in {DURATION:?}"
            );
        }
    }

    async fn try_lead(&mut self) -> kube::Result<bool> {
        let found = self.api.get_opt(&self.name).await?;
        if let Some(found) = &found
            && self.seen.as_ref().is_none_or(|(seen, _)| seen.spec != found.spec)
        {
            self.seen = Some((found.clone(), Instant::now()));
        }
        // A lease that was deleted binds as it was last seen, since its holder may still be writing.
        if let Some((lease, since)) = &self.seen
            && holder(lease).is_some_and(|holder| holder != self.identity)
            && since.elapsed() < DURATION
        {
            return Ok(false);
        }

        let exists = found.is_some();
        let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        let mut lease = found.unwrap_or(Lease { metadata, spec: None });
        let renewing = holder(&lease) == Some(&self.identity);
        let (old, now) = (lease.spec.take().unwrap_or_default(), Some(MicroTime(Timestamp::now())));
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(DURATION.as_secs() as i32),
            acquire_time: if renewing { old.acquire_time } else { now.clone() },
            renew_time: now,
            lease_transitions: Some(
                old.lease_transitions.map_or(0, |n| n.saturating_add((!renewing).into())),
            ),
            ..LeaseSpec::default()
        });
        let params = PostParams::default();
        let stored = if exists {
            self.api.replace(&self.name, &params, &lease).await?
        } else {
            self.api.create(&params, &lease).await?
        };
        self.seen = Some((stored, Instant::now()));
        Ok(true)
    }

    async fn release(&self) -> kube::Result<()> {
        let mut lease = self.api.get(&self.name).await?;
        if holder(&lease) == Some(&self.identity) {
            lease.spec.get_or_insert_default().holder_identity = None;
            self.api.replace(&self.name, &PostParams::default(), &lease).await?;
        }
        Ok(())
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}
