# The smallest job: one pod with one GPU, on whichever cluster has room.
apiVersion: fournos.dev/v1
kind: FournosJob
metadata:
  name: hello
spec:
  owner: me
  hardware: {gpuType: h100, gpuCount: 1}
  run:
    disruptionLimit: 3 # Start again, up to three times, after a lost node or an eviction.
    launcher:
      template:
        spec:
          containers:
            - name: main
              image: python:3.13-slim
              command: [sh, -c, 'echo "hello from $FOURNOS_CLUSTER"']
