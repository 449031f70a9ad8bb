"""The part of containerd's configuration that every real node in the lab has."""

from pathlib import Path


def base_config(sandbox_image: str, cni_plugins: Path) -> str:
    """Return TOML that keeps containerd's files in the node's own folders. The caller adds the runtimes."""
    return f"""
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{sandbox_image}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = {{ bin_dir = "{cni_plugins}", conf_dir = "/run/cni/conf" }}
"""
