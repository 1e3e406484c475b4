apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpulane
  namespace: kube-system
spec:
  selector:
    matchLabels: {app: gpulane}
  updateStrategy:
    type: RollingUpdate
    # The old coordinator must have gone before the new one starts.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: {app: gpulane}
    spec:
      nodeSelector: {gpulane: "on"}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      runtimeClassName: nvidia
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      # It must see every worker's processes, and MPS must not end with this pod's namespaces.
      hostPID: true
      hostIPC: true
      containers:
        - name: coordinator
          image: gpulane
          imagePullPolicy: IfNotPresent
          command:
            - gpucoordinator
            - --multiuser
            - --metrics=0.0.0.0:9477
            # Out of this pod's cgroup, all of which a roll-out kills.
            - --mps-cgroup=/host/cgroup/gpulane-mps
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
          ports:
            - {name: metrics, containerPort: 9477}
          securityContext: {privileged: true}
          readinessProbe:
            exec:
              command: [gpuctl, policy]
            timeoutSeconds: 10
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          volumeMounts:
            - {name: run, mountPath: /run/gpulane}
            - {name: lock, mountPath: /run/lock}
            - {name: state, mountPath: /var/lib/gpulane}
            - {name: cgroup, mountPath: /host/cgroup}
      volumes:
        - {name: run, hostPath: {path: /run/gpulane, type: DirectoryOrCreate}}
        - {name: lock, hostPath: {path: /run/lock, type: Directory}}
        - {name: state, hostPath: {path: /var/lib/gpulane, type: DirectoryOrCreate}}
        - {name: cgroup, hostPath: {path: /sys/fs/cgroup, type: Directory}}
