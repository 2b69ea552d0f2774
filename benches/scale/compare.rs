//! This build against another one, in pairs of rounds on the same cluster.

use std::path::Path;

use crate::{fleet::Fleet, rollout, table::Table};

pub async fn round(fleet: &mut Fleet, baseline: &Path, round: usize, table: &mut Table) {
    let this_build = fleet.binary.clone();
    let mut results = [Table::default(), Table::default()];
    // The order alternates, so that neither always meets the warmer server.
    for i in [round % 2, (round + 1) % 2] {
        fleet.binary = if i == 0 { baseline.into() } else { this_build.clone() };
        fleet.reset().await;
        let times = rollout::taintkeeper(fleet, &mut results[i]).await;
        for ((what, unit), time) in rollout::TIMES.iter().zip(times) {
            results[i].add(&format!("{what}, {unit}"), time);
        }
    }
    fleet.binary = this_build;
    for name in results[0].names() {
        let [old, new] = [0, 1].map(|i| results[i].get(name)[1]);
        table.add(&format!("{name}: baseline"), old);
        table.add(&format!("{name}: this build"), new);
        table.add(&format!("{name}: this build / baseline"), new / old);
    }
}
