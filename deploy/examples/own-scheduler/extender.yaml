# Step 2: an extender on each control-plane node, on the loopback address that it shares with that node's kube-scheduler.
# Set the image. Restart this DaemonSet after changing the settings.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpupack-extender
  namespace: gpupack-system
  labels: &labels
    app.kubernetes.io/name: gpupack
    app.kubernetes.io/component: scheduler
spec:
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: gpupack-scheduler
      # This also gives it the node's host name, by which it knows whether its kube-scheduler holds the Lease.
      hostNetwork: true
      nodeSelector:
        node-role.kubernetes.io/control-plane: ""
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: extender
          image: REGISTRY/gpupack:VERSION
          command: [gpupack]
          args:
            - extender
            - --config=/etc/gpupack/settings.yaml
            - --host=127.0.0.1
            - --port=8888
            - --probe-host=0.0.0.0
            - --probe-port=8081
            - --metrics-port=8444
            - --lease=kube-system/kube-scheduler
          ports:
            - {name: metrics, containerPort: 8081}
            - {name: tls-metrics, containerPort: 8444}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 3
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/gpupack, readOnly: true}
      volumes:
        - name: settings
          configMap: {name: gpupack-settings}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpupack-extender
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kube-scheduler]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpupack-extender
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpupack-extender}
subjects:
  - {kind: ServiceAccount, name: gpupack-scheduler, namespace: gpupack-system}
