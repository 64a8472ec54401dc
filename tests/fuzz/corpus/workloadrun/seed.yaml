apiVersion: seatrial.dev/v1alpha1
kind: WorkloadRun
metadata: {name: fuzz}
spec:
  image: registry.example/train:1
  numNodes: 2
  framework: {torch: {script: /app/train.py, args: [--steps, "5"]}}
  resources: {limits: {memory: 8Gi}}
  volumes: [{name: data, emptyDir: {sizeLimit: 1Gi}}]
  volumeMounts: [{name: data, mountPath: /data, readOnly: true}]
  checkpoint: {storageSize: 10Gi, maxRestarts: 1}
  orchestration: {repeatCount: 2, timeoutPerJob: 1h}
