#!/bin/sh
# Runs once inside a host: configures containerd and the kubelet, and leaves the kubelet stopped.
set -eu
address=$1 pod_range=$2 api_server=$3 pause_image=$4
mkdir -p /etc/containerd /etc/cni/net.d /etc/kubernetes

cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$pause_image"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = { bin_dir = "/usr/lib/cni" }
END

# The leases are in /run, so that a reboot frees them.
cat >/etc/cni/net.d/pods.conflist <<END
{
  "cniVersion": "1.0.0",
  "name": "pods",
  "plugins": [{
    "type": "ptp",
    "ipam": {"type": "host-local", "subnet": "$pod_range", "dataDir": "/run/cni", "routes": [{"dst": "10.0.0.0/8"}]}
  }]
}
END

cat >/etc/kubernetes/kubeconfig <<END
apiVersion: v1
kind: Config
clusters: [{name: sandbox, cluster: {server: "https://$api_server", certificate-authority: ca.crt}}]
users: [{name: node, user: {client-certificate: node.crt, client-key: node.key}}]
contexts: [{name: sandbox, context: {cluster: sandbox, user: node}}]
current-context: sandbox
END

cat >/etc/kubernetes/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletInUserNamespace: true}
authentication: {x509: {clientCAFile: /etc/kubernetes/ca.crt}}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
protectKernelDefaults: true
oomScoreAdj: 0
resolvConf: ""
makeIPTablesUtilChains: false
# No registry could replace an image, and the disk and the memory are this machine's.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 10Mi}
END

cat >/etc/systemd/system/kubelet.service <<END
[Unit]
After=containerd.service
Wants=containerd.service

[Service]
ExecStart=/usr/local/bin/kubelet --config=/etc/kubernetes/kubelet.yaml --kubeconfig=/etc/kubernetes/kubeconfig \\
    --node-ip=$address --node-labels=nvidia.com/gpu.present=true
Restart=always
RestartSec=1
StandardOutput=append:/var/log/kubelet.log

[Install]
WantedBy=multi-user.target
END

systemctl daemon-reload
systemctl restart containerd
