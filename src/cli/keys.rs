//! Label and taint keys that belong to other software.

pub const EKS: &str = "eks.amazonaws.com/nodegroup";
pub const EKSCTL: &str = "alpha.eksctl.io/nodegroup-name";
pub const KARPENTER: &str = "karpenter.sh/nodepool";
pub const KOPS: &str = "kops.k8s.io/instancegroup";

/// The labels that name a node's pool. Where a node has several, the first counts.
pub const POOLS: [&str; 7] = [
    KARPENTER,
    EKS,
    EKSCTL,
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    KOPS,
];

/// The agent that takes this taint off a new node once it is ready there.
pub fn agent(taint: &str) -> Option<&'static str> {
    Some(match taint {
        "node.cilium.io/agent-not-ready"
        | "ignore-taint.cluster-autoscaler.kubernetes.io/cilium-agent-not-ready" => "Cilium",
        "ebs.csi.aws.com/agent-not-ready" => "the EBS CSI driver",
        "efs.csi.aws.com/agent-not-ready" => "the EFS CSI driver",
        "cni.istio.io/not-ready" => "Istio",
        _ => return None,
    })
}

/// Whether a key's prefix is one of these domains, or below one.
fn is_under(key: &str, domains: &[&str]) -> bool {
    let below = |prefix: &str, domain| {
        prefix.strip_suffix(domain).is_some_and(|it| it.is_empty() || it.ends_with('.'))
    };
    key.split_once('/').is_some_and(|(prefix, _)| domains.iter().any(|domain| below(prefix, domain)))
}

/// Whether Kubernetes, a cloud or an autoscaler sets this key by itself.
pub fn is_set_by_system(key: &str) -> bool {
    const DOMAINS: [&str; 12] = [
        "kubernetes.io",
        "k8s.io",
        "eks.amazonaws.com",
        "k8s.aws",
        "csi.aws.com",
        "vpc.amazonaws.com",
        "eksctl.io",
        "karpenter.sh",
        "cloud.google.com",
        "gke.io",
        "azure.com",
        "cluster.x-k8s.io",
    ];
    is_under(key, &DOMAINS) && !is_under(key, &["node-role.kubernetes.io", "node-restriction.kubernetes.io"])
        || ["agentpool", "storageprofile", "storagetier"].contains(&key)
}

/// Whether a kubelet starts with this key in `--node-labels`.
pub fn kubelet_may_set(key: &str) -> bool {
    const ALLOWED: [&str; 7] = [
        "topology.kubernetes.io/zone",
        "topology.kubernetes.io/region",
        "failure-domain.beta.kubernetes.io/zone",
        "failure-domain.beta.kubernetes.io/region",
        "beta.kubernetes.io/instance-type",
        "beta.kubernetes.io/os",
        "beta.kubernetes.io/arch",
    ];
    !is_under(key, &["kubernetes.io", "k8s.io"])
        || is_under(key, &["node.kubernetes.io", "kubelet.kubernetes.io"])
        || ALLOWED.contains(&key)
        || crate::policy::grammar::SYSTEM_LABELS.contains(&key)
}

/// Whether a NodePool's template may not have this label in any version of Karpenter.
pub fn is_karpenters_own(key: &str) -> bool {
    is_under(key, &["karpenter.sh"]) && key != "karpenter.sh/capacity-type"
}

/// Karpenter sets a node's labels itself. Before 1.9 it allowed only a few more than a kubelet may set.
pub fn needs_karpenter_1_9(key: &str) -> bool {
    !kubelet_may_set(key) && !is_under(key, &["node-restriction.kubernetes.io", "kops.k8s.io"])
}
