# mom itself. Apply sandboxes.yaml first, and put your own names in place of the two images.
apiVersion: v1
kind: ConfigMap
metadata: {name: mom, namespace: mom}
data:
  mom.yaml: |
    sandbox: kubernetes
    image: registry.example.com/mom-sandbox:1
  kubeconfig: |
    apiVersion: v1
    kind: Config
    current-context: sandboxes
    contexts:
      - name: sandboxes
        context: {cluster: here, user: mom, namespace: mom-sandboxes}
    clusters:
      - name: here
        cluster:
          server: https://kubernetes.default.svc
          certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
    users:
      - name: mom
        user: {tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: mom, namespace: mom}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 10Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: mom, namespace: mom}
spec:
  replicas: 1  # one process owns a home
  strategy: {type: Recreate}
  selector: {matchLabels: {app.kubernetes.io/name: mom}}
  template:
    metadata: {labels: {app.kubernetes.io/name: mom}}
    spec:
      serviceAccountName: mom
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # Mounted in the home, the file would make that root's folder, not mom's.
        - name: settings
          image: &image registry.example.com/mom:1
          command: [sh, -c, 'mkdir -pm 700 /data/home && ln -sf /etc/mom/mom.yaml /data/home/']
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: data, mountPath: /data}]
      containers:
        - name: mom
          image: *image
          args: [serve]
          envFrom: [{secretRef: {name: mom}}]
          env:
            - {name: HOME, value: /tmp}
            - {name: MOM_HOME, value: /data/home}  # sandboxes are named after this path: keep it
            - {name: MOM_CACHE_DIR, value: /data/cache}
            - {name: KUBECONFIG, value: /etc/mom/kubeconfig}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 4Gi}  # each awake sandbox costs one kubectl here
          securityContext: *confined
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: settings, mountPath: /etc/mom}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: mom}}
        - {name: settings, configMap: {name: mom}}
        - {name: tmp, emptyDir: {}}
---
# Slack's Socket Mode needs no way in.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: mom, namespace: mom}
spec:
  podSelector: {}
  policyTypes: [Ingress]
