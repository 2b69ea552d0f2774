//! Extended resources, such as `nvidia.com/gpu`. Unlike CPU and memory, most nodes have none of them at all.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

/// A container's `resources.limits`. An extended resource cannot be requested without a limit of the same amount.
pub type Limits = BTreeMap<String, Quantity>;

pub fn is_extended(resource: &str) -> bool {
    resource.contains('/') && !resource.contains("kubernetes.io/")
}

/// Kubernetes allows only whole numbers here, and writes a round one with a suffix, as in `1k`.
pub fn amount(quantity: &str) -> u64 {
    let digits = quantity.trim_end_matches(char::is_alphabetic);
    let factor: u64 = match &quantity[digits.len()..] {
        "k" => 1_000,
        "M" => 1_000_000,
        "G" => 1_000_000_000,
        "Ki" => 1 << 10,
        "Mi" => 1 << 20,
        "Gi" => 1 << 30,
        _ => 1,
    };
    digits.parse().unwrap_or(1u64).saturating_mul(factor)
}

/// What a pod needs of each. Its containers run together, and its init containers one after another.
pub fn needed<'a>(
    containers: impl Iterator<Item = &'a Limits>,
    init_containers: impl Iterator<Item = &'a Limits>,
) -> BTreeMap<String, u64> {
    let mut needed = BTreeMap::<String, u64>::new();
    for (resource, quantity) in containers.flatten().filter(|(resource, _)| is_extended(resource)) {
        let sum = needed.entry(resource.clone()).or_default();
        *sum = sum.saturating_add(amount(&quantity.0));
    }
    for (resource, quantity) in init_containers.flatten().filter(|(resource, _)| is_extended(resource)) {
        let most = needed.entry(resource.clone()).or_default();
        *most = amount(&quantity.0).max(*most);
    }
    needed.retain(|_, amount| *amount > 0);
    needed
}
