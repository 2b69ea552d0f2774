//! Values of flags and arguments that several commands take.

use std::time::Duration;

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse::<jiff::SignedDuration>().ok().and_then(|parsed| Duration::try_from(parsed).ok());
    parsed
        .filter(|parsed| *parsed <= Duration::from_hours(87_600))
        .ok_or("write it like 30s, 5m or 2h, up to 87600h")
}

/// Also takes a name as `kubectl get -o name` prints it, or as `ntp/NAME`.
pub fn policy_name(text: &str) -> Result<crate::plan::Name, &'static str> {
    match text.split_once('/') {
        None => Ok(text.into()),
        Some((kind, name)) if kind == "ntp" || kind.starts_with("nodetaintpolic") => Ok(name.into()),
        Some(_) => Err("give a policy's name, as kubectl get ntp shows it"),
    }
}
