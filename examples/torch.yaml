# A torchrun allreduce of four ranks on two nodes. torchrun needs no flags: it reads the PET_ variables
# that Fournos sets. Build the image from images/torch.Dockerfile.
apiVersion: fournos.dev/v1
kind: FournosJob
metadata:
  name: torch
spec:
  owner: me
  hardware: {gpuType: h100, gpuCount: 4} # two for each node, and a process for each GPU
  run:
    disruptionLimit: 3 # Start again, up to three times, after a lost node or an eviction.
    framework: Torch
    launcher: # node 0
      template: &node
        spec:
          containers:
            - name: main
              image: fournos-example-torch:latest
              command: [torchrun, /opt/allreduce.py]
    workers:
      replicas: 1
      template: *node
