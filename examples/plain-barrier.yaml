# Three nodes and no framework. The launcher's exit ends the job, so it waits at the barrier for
# the slowest worker. Fournos mounts the barrier; the image needs only Python.
apiVersion: fournos.dev/v1
kind: FournosJob
metadata:
  name: plain-barrier
spec:
  owner: me
  hardware: {gpuType: h100, gpuCount: 6} # two for each node
  run:
    disruptionLimit: 3 # Start again, up to three times, after a lost node or an eviction.
    runLauncherAsWorker: true
    launcher:
      template: &node
        spec:
          containers:
            - name: main
              image: python:3.13-slim
              command:
                - python
                - -uc
                - |
                  import os, time
                  from fournos.barrier import barrier

                  time.sleep(4 * int(os.environ["FOURNOS_NODE_INDEX"]))  # the work
                  print("arrived", time.time())
                  barrier("done", timeout=600)
                  print("passed", time.time())
    workers:
      replicas: 2
      template: *node
