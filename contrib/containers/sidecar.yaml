# Rateweir beside a proxy or an application, which asks it on 127.0.0.1:7380. Kubernetes 1.29 or later.
apiVersion: v1
kind: ConfigMap
metadata:
  name: rateweir-sidecar
data:
  policy.yaml: |
    listen:
      http: 127.0.0.1:7380
      probes: 0.0.0.0:7391
    # Each pod counts by itself, and forgets when it is replaced, unless they share a Redis:
    # store: {redis: "redis://redis:6379"}
    requests:
      - {name: address, key: [ip], limit: 600/min}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: site
spec:
  selector:
    matchLabels: {app: site}
  template:
    metadata:
      labels: {app: site}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      # As an init container that stays, it is ready before the site starts, and stops after it.
      initContainers:
        - name: rateweir
          image: rateweir:0.2.0 # in your registry
          restartPolicy: Always
          ports:
            - {name: probes, containerPort: 7391}
          startupProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
          livenessProbe:
            httpGet: {path: /livez, port: probes}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # Not with subPath: Kubernetes never updates such a file.
            - {name: policy, mountPath: /etc/rateweir, readOnly: true}
            - {name: state, mountPath: /var/lib/rateweir}
      containers:
        - name: site
          image: site # yours
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: policy
          configMap: {name: rateweir-sidecar}
        - name: state
          emptyDir: {}
