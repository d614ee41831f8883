# The namespaces, and all that mom may do in the cluster. Sandboxes have a namespace to themselves,
# since whoever can create a pod can mount every secret beside it.
apiVersion: v1
kind: Namespace
metadata:
  name: mom
  labels: {pod-security.kubernetes.io/enforce: restricted, pod-security.kubernetes.io/warn: restricted}
---
apiVersion: v1
kind: Namespace
metadata:
  name: mom-sandboxes
  labels: {pod-security.kubernetes.io/enforce: baseline}  # the agent is root, so that apt works
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: mom, namespace: mom}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: mom, namespace: mom-sandboxes}
rules:
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: mom, namespace: mom-sandboxes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mom}
subjects: [{kind: ServiceAccount, name: mom, namespace: mom}]
---
# A new pod reaches nothing until the cluster has applied the policy that mom made for it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: closed, namespace: mom-sandboxes}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
