# An Open MPI allreduce of four ranks on two workers. Build the image from images/openmpi.Dockerfile.
apiVersion: fournos.dev/v1
kind: FournosJob
metadata:
  name: openmpi
spec:
  owner: me
  hardware: {gpuType: h100, gpuCount: 4} # two for each worker
  run:
    disruptionLimit: 3 # Start again, up to three times, after a lost node or an eviction.
    framework: OpenMPI
    slotsPerWorker: 2
    launcherCreationPolicy: WaitForWorkersReady
    launcher:
      template:
        spec:
          containers:
            - name: main
              image: fournos-example-openmpi:latest
              command: [mpirun, --allow-run-as-root, allreduce]
    workers:
      replicas: 2
      template:
        spec:
          containers:
            - name: main # With no command, it runs sshd.
              image: fournos-example-openmpi:latest
