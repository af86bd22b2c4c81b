# The packet filter on every node. Nodes need Linux 6.1 or later, and the namespace must allow
# privileged pods. The filter outlives its pod: see docs/containers.md for how to remove it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: rateweir-node
data:
  policy.yaml: |
    dry_run: true # until `rateweir top` shows that only floods would be dropped
    interfaces: [eth0]
    listen:
      probes: 0.0.0.0:7391
    packets:
      - name: web
        match: {protocol: tcp, port: [80, 443], syn: true}
        per_source: 200/s
        new_sources: 10000/s
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rateweir
spec:
  selector:
    matchLabels: {app: rateweir}
  template:
    metadata:
      labels: {app: rateweir}
    spec:
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/os: linux}
      containers:
        - name: rateweir
          image: rateweir:0.2.0 # in your registry
          env:
            - {name: RATEWEIR_PIN_DIR, value: /bpf/rateweir}
          ports:
            - {name: probes, containerPort: 7391}
          startupProbe:
            httpGet: {path: /livez, port: probes}
            periodSeconds: 1
            failureThreshold: 120
          # It fails while an interface is not filtered, which stops a bad rollout.
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
          livenessProbe:
            httpGet: {path: /livez, port: probes}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsUser: 0 # Kubernetes gives added capabilities to no other user
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            capabilities: {drop: [ALL], add: [BPF, NET_ADMIN, PERFMON]}
          volumeMounts:
            - {name: policy, mountPath: /etc/rateweir, readOnly: true}
            - {name: state, mountPath: /var/lib/rateweir}
            # AppArmor's usual profile forbids writing under /sys.
            - {name: bpf, mountPath: /bpf}
      volumes:
        - name: policy
          configMap: {name: rateweir-node}
        - name: state
          hostPath: {path: /var/lib/rateweir, type: DirectoryOrCreate}
        - name: bpf
          hostPath: {path: /sys/fs/bpf, type: Directory}
