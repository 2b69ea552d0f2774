//! What Argo CD and Flux would make of a policy.

use mlua::{Lua, Table};
use serde_json::Value;
use testbed::{Fault, PolicyView};

use crate::*;

fn to_lua(lua: &Lua, value: &Value) -> mlua::Value {
    match value {
        Value::Null => mlua::Value::Nil,
        Value::Bool(flag) => lua.pack(*flag).unwrap(),
        Value::Number(number) => lua.pack(number.as_f64()).unwrap(),
        Value::String(text) => lua.pack(text.as_str()).unwrap(),
        Value::Array(items) => {
            lua.pack(items.iter().map(|item| to_lua(lua, item)).collect::<Vec<_>>()).unwrap()
        }
        Value::Object(fields) => lua
            .pack(
                lua.create_table_from(fields.iter().map(|(key, field)| (key.as_str(), to_lua(lua, field))))
                    .unwrap(),
            )
            .unwrap(),
    }
}

/// Runs the health script as Argo CD does: in Lua 5.1, with the object in `obj` and no string library.
fn health(policy: &PolicyView) -> String {
    let lua = Lua::new_with(mlua::StdLib::TABLE, mlua::LuaOptions::default()).unwrap();
    lua.globals().set("obj", to_lua(&lua, &policy.0)).unwrap();
    let health: Table = lua.load(read("examples/gitops/argocd-health.lua")).eval().unwrap();
    assert!(!health.get::<String>("message").unwrap().is_empty());
    health.get("status").unwrap()
}

#[tokio::test]
async fn the_argo_cd_health_script_reads_real_statuses() {
    let (cluster, proxy, _controller) = start_proxied(&[]).await;
    cluster.join("n1", "group=web").await;
    proxy.fail("PATCH", Fault::Hold);
    cluster.declare("web", WEB).await;
    assert_eq!(health(&cluster.policy("web").await), "Progressing");
    proxy.fail("PATCH /api/v1/nodes", Fault::Hold);
    assert_eq!(health(&cluster.await_reason("web", "Progressing").await), "Progressing");
    proxy.fail("PATCH /api/v1/nodes", Fault::Answer(400));
    assert_eq!(health(&cluster.await_reason("web", "Refused").await), "Degraded");
    proxy.heal();
    assert_eq!(health(&cluster.await_reason("web", "Synced").await), "Healthy");

    for (spec, reason, expected) in [
        (WEB.replace("value: a", "value: b"), "Conflict", "Degraded"),
        (WEB.replace("group: web", "group: none"), "NoNodesSelected", "Healthy"),
        ("{nodeNames: [n1], labels: {a: b}, mode: Audit}".into(), "Audit", "Healthy"),
    ] {
        cluster.declare("zebra", &spec).await;
        assert_eq!(health(&cluster.await_reason("zebra", reason).await), expected);
    }

    // The command in the runbook, and then a sync.
    cluster.kubectl(&[
        "annotate",
        "ntp",
        "web",
        "taintkeeper.dev/paused=true",
        "--field-manager=flux-client-side-apply",
    ]);
    cluster.declare("web", &WEB.replace("value: a", "value: c")).await;
    assert_eq!(health(&cluster.await_reason("web", "Paused").await), "Healthy");

    proxy.fail("PATCH", Fault::Hold);
    cluster.declare("web", WEB).await;
    assert_eq!(health(&cluster.policy("web").await), "Progressing");
}

#[test]
fn the_values_in_the_examples_fit_the_chart() {
    let argo =
        documents(&read("examples/gitops/argocd.yaml"))[0]["spec"]["sources"][0]["helm"]["valuesObject"]
            .take();
    let flux = documents(&read("examples/gitops/flux-release.yaml"))[1]["spec"]["values"].take();
    let scratch = testbed::Scratch::default();
    for values in [argo, flux] {
        let file = scratch.write("values.yaml", values.to_string());
        assert_contains(
            &render("helm", &["--values", file.to_str().unwrap()]).unwrap(),
            "registry.example.com/taintkeeper:",
        );
    }
}

/// Without a timeout, Flux waits for health for the whole interval less 30 s, and applies no revert meanwhile.
#[test]
fn in_the_flux_example_a_revert_waits_for_a_drain_for_half_a_minute_at_most() {
    let policies = documents(&read("examples/gitops/flux.yaml")).remove(1);
    assert_eq!([&policies["metadata"]["name"], &policies["spec"]["timeout"]], ["node-policies", "30s"]);
}
