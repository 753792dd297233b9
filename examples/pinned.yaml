# A job for the cluster east. If east dies while it waits, it runs on another cluster with H100s.
apiVersion: fournos.dev/v1
kind: FournosJob
metadata:
  name: pinned
spec:
  owner: me
  cluster: east
  exclusive: false # Share the cluster; a pinned job otherwise takes it whole.
  hardware: {gpuType: h100, gpuCount: 8}
  run:
    disruptionLimit: 3 # Start again, up to three times, after a lost node or an eviction.
    launcher:
      template:
        spec:
          containers:
            - name: main
              image: python:3.13-slim
              command: [sh, -c, 'echo "hello from $FOURNOS_CLUSTER"']
