//! What the costliest input costs: on both ports of a controller, and in a file.

use testbed::{Scratch, command, hostile};

use crate::{
    fleet::{self, Fleet},
    probes::probed,
    table::Table,
    usage::{self, peak_mib},
};

pub async fn ports(fleet: &Fleet, table: &mut Table) {
    let spec = "{nodeSelector: {matchLabels: {group: web}}, taints: [{key: web, effect: NoSchedule}]}";
    fleet.cluster.declare("web", spec).await;
    let (controller, reviews) = (fleet.controller().await, hostile::reviews());
    let send = async {
        for (status, review) in reviews {
            assert_eq!(hostile::post(&controller.webhook, review).await.0, status);
        }
    };
    probed(&controller, "the costliest requests", table, send).await;
    table.add("Peak memory over the costliest requests, MiB", peak_mib(&controller));

    for (bodies, bytes) in [(50, 3 << 20), (400, 64 << 10)] {
        let (controller, what) = (fleet.controller().await, format!("{bodies} unfinished bodies"));
        let hold_open = async {
            let headers = hostile::unfinished_headers(&controller.address, 400, 15_000).await;
            let bodies = hostile::unfinished_bodies(&controller.webhook, bodies, bytes);
            tokio::join!(headers.join_all(), bodies.join_all());
        };
        probed(&controller, &what, table, hold_open).await;
        table.add(&format!("Peak memory over {what} and 400 headers, MiB"), peak_mib(&controller));
    }
    fleet.cluster.delete_policy("web").await;
}

pub fn files(rounds: usize, table: &mut Table) {
    let scratch = Scratch::default();
    let validate = |text: &str, status| {
        let mut validate = command(fleet::binary());
        usage::run(validate.arg("validate").arg(scratch.write("file.yaml", text)), status)
    };
    let tie: fn(usize) -> String = |_| "nodeNames: ['*']".into();
    for (how, selector) in [("tie", tie), ("are apart", |i| format!("nodeNames: [n{i}]"))] {
        let files = [1000, 10_000].map(|count| hostile::policies(count, selector));
        for _ in 0..rounds {
            let [few, many] = files.each_ref().map(|text| validate(text, 0));
            table.add(&format!("validate, 1000 policies that {how}, s"), few.0);
            table.add(&format!("validate, 1000 policies that {how}, MiB"), few.1);
            table.add(&format!("validate, 10000 / 1000 policies that {how}"), many.0 / few.0);
        }
    }
    for list in hostile::flat_lists() {
        let (seconds, peak) = validate(&list, 2);
        table.add("validate, refusing a flat list of 15 MiB, s", seconds);
        table.add("validate, refusing a flat list of 15 MiB, MiB", peak);
    }
}
