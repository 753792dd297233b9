# Training that survives a move. It saves checkpoints, and the fence keeps two attempts from writing them at once.
# Each cluster needs a volume claim `checkpoints` in fournos-jobs, and all of them must lead to the same storage.
apiVersion: fournos.dev/v1
kind: FournosJob
metadata:
  name: checkpoint
spec:
  owner: me
  hardware: {gpuType: h100, gpuCount: 1}
  failover:
    policy: Always # Start again elsewhere when the cluster is lost,
    fence: true # but only once this attempt has surely stopped.
    lostAfterSeconds: 60
  env:
    STEPS: "600"
    SECONDS_PER_STEP: "0.1" # The model is tiny. This leaves you time to interrupt it.
  run:
    disruptionLimit: 10
    launcher:
      template:
        spec:
          terminationGracePeriodSeconds: 10 # Enough for one step and one checkpoint.
          volumes:
            - name: checkpoints
              persistentVolumeClaim: {claimName: checkpoints}
          containers:
            - name: main
              image: python:3.13-slim
              volumeMounts:
                - {name: checkpoints, mountPath: /checkpoints}
              command: [python, -u, -c]
              args:
                - |
                  """A network with one hidden layer learns sin(x)."""
                  import hashlib, json, math, os, random, signal, sys, time
                  from pathlib import Path

                  HIDDEN, BATCH, RATE, MOMENTUM = 16, 32, 0.01, 0.9
                  PATH = Path("/checkpoints", os.environ["FOURNOS_JOB_NAME"] + ".json")


                  def load():
                      if PATH.exists():
                          return json.loads(PATH.read_text())
                      rng = random.Random("weights")
                      weights = [[rng.gauss(0, 0.5) for _ in range(3)] for _ in range(HIDDEN)]
                      return {"step": 0, "weights": weights, "velocity": [[0.0] * 3 for _ in weights]}


                  def save(state):
                      """A kill at any moment leaves the old checkpoint or the new one, never half of one."""
                      partial = PATH.with_suffix(".partial")
                      with partial.open("w") as file:
                          json.dump(state, file)
                          file.flush()
                          os.fsync(file.fileno())
                      partial.replace(PATH)


                  def train(state):
                      """One step. Its batch depends only on its number, so a resumed run sees the same data."""
                      rng, weights, loss = random.Random(state["step"]), state["weights"], 0
                      gradient = [[0.0] * 3 for _ in weights]
                      for x in (rng.uniform(-3, 3) for _ in range(BATCH)):
                          hidden = [math.tanh(slope * x + bias) for slope, bias, _ in weights]
                          error = sum(unit[2] * h for unit, h in zip(weights, hidden)) - math.sin(x)
                          loss += error**2 / BATCH
                          for unit, h, sums in zip(weights, hidden, gradient):
                              inner = error * unit[2] * (1 - h * h)
                              for i, part in enumerate((inner * x, inner, error * h)):
                                  sums[i] += part / BATCH
                      for unit, velocity, sums in zip(weights, state["velocity"], gradient):
                          for i in range(3):
                              velocity[i] = MOMENTUM * velocity[i] - RATE * sums[i]
                              unit[i] += velocity[i]
                      state["step"] += 1
                      return loss


                  # The handler only takes note, so that a checkpoint never holds half a step.
                  signals = []
                  signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))

                  state = load()
                  if cause := os.environ.get("FOURNOS_PREVIOUS_CAUSE"):
                      print(f"resuming at step {state['step']} after {cause} on {os.environ['FOURNOS_PREVIOUS_CLUSTER']}")
                  while state["step"] < int(os.environ["STEPS"]):
                      if signals:
                          save(state)
                          print(f"interrupted at step {state['step']}")
                          sys.exit(128 + signal.SIGTERM)
                      loss = train(state)
                      if state["step"] % 50 == 0:
                          save(state)
                          print(f"step {state['step']} loss {loss:.5f}")
                      time.sleep(float(os.environ["SECONDS_PER_STEP"]))
                  save(state)
                  print("weights", hashlib.sha256(json.dumps(state["weights"]).encode()).hexdigest())
