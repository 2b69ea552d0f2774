//! The webhook's certificates, and when each is made, served and dropped.
//!
//! Each is self-signed, and all of them are in the `caBundle`. The next one is made at half of the current one's
//! life and first served at three quarters, so every API server trusts it long before, and keeps trusting the old
//! one until every replica has moved on.

use std::time::Duration;

use jiff::Timestamp;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;

/// How far an API server's clock may lag.
const SKEW: Duration = Duration::from_secs(3600);

/// No `Debug`, so that the key cannot end up in a log.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Certificate {
    host: String,
    /// Seconds since 1970.
    issued: i64,
    expires: i64,
    pub cert: String,
    pub key: String,
}

/// Oldest first.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Certificates(Vec<Certificate>);

impl Certificate {
    fn new(host: &str, lifetime: Duration, now: Timestamp) -> Result<Self, rcgen::Error> {
        let start = OffsetDateTime::from(std::time::SystemTime::from(now));
        let end = start.saturating_add(lifetime.try_into().map_err(|_| rcgen::Error::Time)?);
        let mut params = CertificateParams::new([host.to_owned()])?;
        // rcgen's own default is 1975 to 4096.
        (params.not_before, params.not_after) = (start - SKEW, end);
        params
            .distinguished_name
            .push(DnType::CommonName, format!("taintkeeper webhook {}", now.as_second()));
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        let cert = params.self_signed(&key)?.pem();
        Ok(Self {
            host: host.into(),
            issued: now.as_second(),
            expires: end.unix_timestamp(),
            cert,
            key: key.serialize_pem(),
        })
    }

    fn has_lived(&self, share: f64, now: Timestamp) -> bool {
        now.as_second() as f64 - self.issued as f64 >= (self.expires as f64 - self.issued as f64) * share
    }
}

impl Certificates {
    /// Drops what has expired or is for another host, and adds the next one when it is due.
    pub fn renew(&mut self, host: &str, lifetime: Duration, now: Timestamp) -> Result<(), rcgen::Error> {
        self.0.retain(|certificate| certificate.host == host && !certificate.has_lived(1.0, now));
        if self.0.last().is_none_or(|newest| newest.has_lived(0.5, now)) {
            self.0.push(Certificate::new(host, lifetime, now)?);
        }
        Ok(())
    }

    pub fn to_serve(&self, now: Timestamp) -> Option<&Certificate> {
        self.0.iter().find(|certificate| !certificate.has_lived(0.75, now))
    }

    pub fn bundle(&self) -> String {
        self.0.iter().map(|certificate| &*certificate.cert).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_trusted_well_before_and_well_after_it_is_served() {
        let lifetime = Duration::from_secs(100);
        let mut all = Certificates::default();
        let mut history = Vec::new();
        for second in 0..400 {
            let now = Timestamp::from_second(1_800_000_000 + second).unwrap();
            all.renew("host", lifetime, now).unwrap();
            history.push((all.to_serve(now).unwrap().cert.clone(), all.bundle()));
            assert!(all.0.len() <= 2);
        }
        for window in history.windows(41) {
            assert!(window.iter().all(|(_, bundle)| bundle.contains(&window[20].0)));
        }
        history.dedup_by(|a, b| a.0 == b.0);
        assert_eq!(history.len(), 8);
    }
}
