//! Conditional taints whose conditions flap on far more nodes than may have them.

use serde_json::{Value, json};

pub const PREFIX: &str = "checked/";

pub struct Checked {
    pub key: &'static str,
    pub condition: &'static str,
    pub max_nodes: usize,
}

pub const CHECKED: [Checked; 2] = [
    Checked { key: "checked/sick", condition: "Sick", max_nodes: 4 },
    Checked { key: "checked/dying", condition: "Dying", max_nodes: 2 },
];

/// The second taint needs a permit too, and has a delay that a restart begins again.
pub fn policy() -> Value {
    let taint = |checked: &Checked, effect: &str, after: &str| {
        let when = json!({"nodeCondition": {"type": checked.condition, "status": "True"}});
        json!({"key": checked.key, "effect": effect, "when": when, "after": after, "maxNodes": checked.max_nodes})
    };
    let taints = [taint(&CHECKED[0], "NoSchedule", "0s"), taint(&CHECKED[1], "NoExecute", "200ms")];
    json!({"nodeNames": ["*"], "conditionalTaints": taints, "rollout": {"strategy": "Drain"}})
}

impl Checked {
    /// With any effect, so that a twin counts.
    pub fn is_on(&self, node: &Value) -> bool {
        node["spec"]["taints"].as_array().into_iter().flatten().any(|taint| taint["key"] == self.key)
    }

    pub fn is_called_for(&self, node: &Value) -> bool {
        let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
        conditions.any(|condition| condition["type"] == self.condition && condition["status"] == "True")
    }

    pub fn flip(&self, node: &mut Value) {
        let status = if self.is_called_for(node) { "False" } else { "True" };
        let conditions = node["status"]["conditions"].as_array_mut().unwrap();
        conditions.retain(|condition| condition["type"] != self.condition);
        conditions.push(json!({"type": self.condition, "status": status}));
    }
}
