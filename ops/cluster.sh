# Sourced by ops/engine: a one-node Kubernetes, with the manifests of ops/kubernetes applied.
# The command gets the rights of mom's service account; ADMIN_KUBECONFIG has all the others.

kubeconfig() {
    cat <<END
{apiVersion: v1, kind: Config, current-context: c, users: [{name: u, user: {token: "$1"}}],
 clusters: [{name: c, cluster: {server: "https://127.0.0.1:6443", insecure-skip-tls-verify: true}}],
 contexts: [{name: c, context: {cluster: c, user: u, namespace: mom-sandboxes}}]}
END
}

start_node_runtime() {
    start_podman
    podman tag "$(podman images -q --sort created localhost/mom-sandbox | head -n 1)" "$image"
    mkdir "$work/cni"
    cat >"$work/cni/pods.conflist" <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipMasq": true,
 "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
    start_containerd "" "
[plugins.'io.containerd.grpc.v1.cri']
sandbox_image = '$image'
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = '/usr/lib/cni', conf_dir = '$work/cni'}"
    podman save --quiet "$image" | ctr --namespace k8s.io images import -
    podman untag "$image" "$image"
}

start_control_plane() {
    local token
    token=$(openssl rand -hex 16)
    echo "$token,admin,1,system:masters" >tokens.csv
    kubeconfig "$token" >"$KUBECONFIG"
    openssl genrsa -out accounts.key 2048
    etcd --data-dir etcd --unsafe-no-fsync &>etcd.log &
    kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certs --token-auth-file tokens.csv \
        --authorization-mode RBAC --service-account-issuer https://mom.test \
        --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
        --service-cluster-ip-range 10.96.0.0/24 --kubelet-preferred-address-types InternalIP \
        &>apiserver.log &
    await kubectl get --raw /readyz
    kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false &>scheduler.log &
    kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false \
        --root-ca-file certs/apiserver.crt --flex-volume-plugin-dir "$work/plugins" &>controllers.log &
}

start_kubelet() {
    local setting
    # The kubelet insists on these. It gets private files that already agree with it.
    for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
        echo "${setting#*=}" >"${setting//\//-}"
        mount --bind "${setting//\//-}" "/proc/sys/${setting%=*}"
    done
    cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
enforceNodeAllocatable: []
makeIPTablesUtilChains: false
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 0%, nodefs.available: 0%, imagefs.available: 0%}
volumePluginDir: $work/plugins
END
    kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --root-dir "$work/kubelet" \
        --cert-dir kubelet-certs --node-ip 10.0.2.100 --hostname-override node &>kubelet.log &
    await kubectl wait --for=condition=Ready node/node
}

start_kubernetes() {
    local image=localhost/mom-sandbox:test number
    start_node_runtime
    export KUBECONFIG=$work/admin.yaml KUBECACHEDIR=$work/kubectl
    pushd "$work" >/dev/null
    start_control_plane
    start_kubelet
    popd >/dev/null
    kubectl apply -f "$root/ops/kubernetes/sandboxes.yaml"
    kubectl apply --dry-run=server --warnings-as-errors -f "$root/ops/kubernetes/mom.yaml"
    mkdir -pm 777 "$work"/volumes/{1..60}
    for number in {1..60}; do  # in place of a storage provisioner
        echo "---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: v$number}, spec: {capacity: {storage: 1Ti},
 accessModes: [ReadWriteOnce], hostPath: {path: $work/volumes/$number}}}"
    done | kubectl create -f - >/dev/null
    await kubectl get serviceaccount default
    kubeconfig "$(kubectl create token mom --namespace mom --duration 24h)" >"$work/mom.yaml"
    export ADMIN_KUBECONFIG=$KUBECONFIG KUBECONFIG=$work/mom.yaml SANDBOX_IMAGE=$image
}
