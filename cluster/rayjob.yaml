# A sweep on Kubernetes, for KubeRay 1.7:  kubectl apply --filename cluster/rayjob.yaml
# Replace each REPLACE-ME first. See docs/clusters.md.
# Give this account access to the bucket. The head writes there too, and if it named no account,
# KubeRay would make it a new one for each cluster.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hca
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: hca-sweep
spec:
  entrypoint: hca train demo --seeds 10 --out s3://REPLACE-ME/runs/demo
  backoffLimit: 2  # A retry gets a new cluster, and resumes from the checkpoints.
  activeDeadlineSeconds: 86400
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token  # KubeRay makes the token and keeps it in a Secret.
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 120
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"  # No trial runs on the head.
      template:
        spec:
          serviceAccountName: hca
          securityContext: &pod-security
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: ray-head
              image: &image REPLACE-ME/hca-rllib:0.2.0
              securityContext: &container-security
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              env: &no-gpu  # The image asks for every GPU of its node, and this pod has none.
                - {name: NVIDIA_VISIBLE_DEVICES, value: void}
              envFrom: &storage-credentials
                - secretRef: {name: hca-storage, optional: true}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: cpu
        minReplicas: 0
        maxReplicas: 10
        template:
          spec:
            serviceAccountName: hca
            securityContext: *pod-security
            containers:
              - name: ray-worker
                image: *image
                securityContext: *container-security
                env: *no-gpu
                envFrom: *storage-credentials
                resources:
                  requests: {cpu: "8", memory: 16Gi}
                  limits: {cpu: "8", memory: 16Gi}
      - groupName: gpu
        labels: {hca-gpu-only: "true"}  # Starts only for trials that set num_gpus_per_learner.
        minReplicas: 0
        maxReplicas: 2
        template:
          spec:
            serviceAccountName: hca
            securityContext: *pod-security
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: *image
                securityContext: *container-security
                envFrom: *storage-credentials
                resources:
                  requests: {cpu: "14", memory: 48Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "14", memory: 48Gi, nvidia.com/gpu: "1"}
