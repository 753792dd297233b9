# Generated from the models by `make crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fournosjobs.fournos.dev
  annotations: {argocd.argoproj.io/sync-options: 'Prune=false,Delete=false'}
spec:
  group: fournos.dev
  scope: Namespaced
  names:
    kind: FournosJob
    listKind: FournosJobList
    plural: fournosjobs
    singular: fournosjob
    shortNames: [fj, fjob, fjobs]
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Owner, type: string, jsonPath: .spec.owner}
    - {name: Display Name, type: string, jsonPath: .spec.displayName, priority: 1}
    - {name: Phase, type: string, jsonPath: .status.phase}
    - {name: Cluster, type: string, jsonPath: .status.cluster}
    - {name: Redirects, type: integer, jsonPath: .status.redirectCount}
    - {name: Message, type: string, jsonPath: .status.message}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: A job for a GPU cluster. Exactly one of run, executionEngine and lockOnly says what it does.
        type: object
        x-kubernetes-validations:
        - {rule: 'oldSelf.?status.?phase.orValue(''Pending'') in [''Scheduled'', ''Recurring'', ''Resolving'', ''Pending'',
            ''Suspended''] || (oldSelf.status.phase in [''Succeeded'', ''Failed'', ''Stopped''] && self.spec.?retry.orValue(0)
            > oldSelf.status.?observedRetry.orValue(0) && (!has(oldSelf.status.attempt) || has(oldSelf.status.attempt.finishedAt))
            && has(self.spec.run) && has(oldSelf.spec.run)) || ( (has(self.spec.cluster) ? has(oldSelf.spec.cluster) && self.spec.cluster
            == oldSelf.spec.cluster : !has(oldSelf.spec.cluster)) && (has(self.spec.hardware) ? has(oldSelf.spec.hardware)
            && self.spec.hardware == oldSelf.spec.hardware : !has(oldSelf.spec.hardware)) && (has(self.spec.exclusive) ? has(oldSelf.spec.exclusive)
            && self.spec.exclusive == oldSelf.spec.exclusive : !has(oldSelf.spec.exclusive)) && (has(self.spec.lockOnly) ?
            has(oldSelf.spec.lockOnly) && self.spec.lockOnly == oldSelf.spec.lockOnly : !has(oldSelf.spec.lockOnly)) && (has(self.spec.clusterless)
            ? has(oldSelf.spec.clusterless) && self.spec.clusterless == oldSelf.spec.clusterless : !has(oldSelf.spec.clusterless))
            && (has(self.spec.run) ? has(oldSelf.spec.run) && self.spec.run == oldSelf.spec.run : !has(oldSelf.spec.run))
            && (has(self.spec.pipeline) ? has(oldSelf.spec.pipeline) && self.spec.pipeline == oldSelf.spec.pipeline : !has(oldSelf.spec.pipeline))
            && (self.spec.?lockOnly.orValue(false) || has(self.spec.lockUntil) == has(oldSelf.spec.lockUntil)) && has(self.spec.executionEngine)
            == has(oldSelf.spec.executionEngine))', message: 'a job''s shape (cluster, hardware, exclusive, lockOnly, clusterless,
            run, pipeline, executionEngine) cannot change once it is admitted or has ended; use `fournos submit --replace`,
            or delete it first'}
        - {rule: '(self.spec.?schedule.orValue('''') == '''') == (oldSelf.spec.?schedule.orValue('''') == '''')', message: 'a
            schedule can be changed, but not added or removed; delete the job and submit it again'}
        - {rule: '(has(self.spec.priority) ? has(oldSelf.spec.priority) && self.spec.priority == oldSelf.spec.priority : !has(oldSelf.spec.priority))
            || !(oldSelf.?status.?phase.orValue(''Pending'') in [''Admitted'', ''Running'', ''Stopping''])', message: priority
            cannot change while the job is admitted; suspend it first}
        - {rule: '!self.spec.?failover.?fence.orValue(false) || oldSelf.spec.?failover.?fence.orValue(false) || !(oldSelf.?status.?phase.orValue(''Pending'')
            in [''Admitted'', ''Running'', ''Stopping''])', message: 'failover.fence cannot be turned on while the job is
            admitted: its pods have no guard'}
        properties:
          spec:
            type: object
            properties:
              owner: {type: string, description: The person or team that the job belongs to.}
              displayName: {type: string, description: A label for people. It need not be unique.}
              env:
                type: object
                additionalProperties: {type: string}
                description: Environment variables for every container of the job.
              cluster: {type: string, maxLength: 253, description: Pin the job to this cluster.}
              clusters:
                type: array
                items: {type: string, maxLength: 63}
                description: Where the job may run at all.
                maxItems: 256
              hardware:
                type: object
                required: [gpuCount]
                properties:
                  gpuCount: {type: integer, format: int32, maximum: 2147483647, minimum: 1, description: 'The total, divided
                      evenly among the pods that work.'}
                  gpuType: {type: string, maxLength: 63, pattern: '^[a-z0-9]+$', description: 'A short type in lower case,
                      such as h100.'}
                  gpuTypes:
                    type: array
                    items: {type: string, maxLength: 63, pattern: '^[a-z0-9]+$'}
                    description: 'Instead of gpuType: any of these, in order of preference.'
                    minItems: 1
                    maxItems: 16
                  minGpuMemoryGB: {type: integer, format: int32, maximum: 2147483647, minimum: 1, description: Only cards
                      that are sold with at least this much.}
                description: The GPUs that the job needs.
                x-kubernetes-validations:
                - {rule: has(self.gpuType) != has(self.gpuTypes), message: set one of gpuType and gpuTypes}
              exclusive: {type: boolean, description: 'Take the whole cluster. Unset means true when pinned, else false.'}
              lockOnly: {type: boolean, description: 'Hold the pinned cluster and run nothing, until the job is deleted.'}
              lockUntil: {type: string, format: date-time, pattern: '^[1-9][-0-9]{9}[Tt][0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]+)?([Zz]|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$',
                description: End the lock at this time. It implies lockOnly.}
              priority: {type: string, maxLength: 253, description: The name of a Kueue WorkloadPriorityClass.}
              shutdown:
                type: string
                enum: [Stop, Terminate]
                description: End the job. Stop is graceful, and can be raised to Terminate.
              suspend: {type: boolean, description: 'Stop its pods and free its quota, until this is false again.'}
              retry: {type: integer, format: int32, maximum: 2147483647, minimum: 0, description: Raise it to run a job again
                  that has ended. Its shape may change with it.}
              maxRunning: {type: integer, format: int32, maximum: 2147483647, minimum: 1, description: Queue only while fewer
                  jobs of its sweep queue or run.}
              notify:
                type: array
                items:
                  type: string
                  enum: [End, Restart, Stalled]
                description: What the team's addresses are told of.
                maxItems: 3
              failover:
                type: object
                properties:
                  policy:
                    type: string
                    enum: [Never, Pending, Always]
                    description: Never; Pending (default) moves a job that has not run; Always also restarts one elsewhere.
                  clusters:
                    type: array
                    items: {type: string, maxLength: 63}
                    description: Where it may be moved to. Default anywhere.
                    maxItems: 256
                  maxRedirects: {type: integer, format: int32, maximum: 2147483647, minimum: 0, description: How often the
                      job may be moved. Default 3.}
                  lostAfterSeconds: {type: integer, format: int32, maximum: 2147483647, minimum: 0, description: 'With Always,
                      how long after the quarantine a launched job is given up. Default 300.'}
                  fence: {type: boolean, description: 'Unset, no attempt starts before the last has stopped. True insists
                      on a guard, and false does not wait.'}
                description: What happens when the job's cluster cannot run it.
              run:
                type: object
                required: [launcher]
                properties:
                  launcher:
                    type: object
                    required: [template]
                    properties:
                      template: {type: object, x-kubernetes-preserve-unknown-fields: true, description: A pod template.}
                    description: The pod whose exit decides the job's result.
                  workers:
                    type: object
                    required: [replicas, template]
                    properties:
                      replicas: {type: integer, description: 'How many workers, at most 512.', minimum: 0, maximum: 512}
                      template: {type: object, x-kubernetes-preserve-unknown-fields: true, description: A pod template.}
                    description: Identical pods beside the launcher.
                  launcherCreationPolicy:
                    type: string
                    enum: [AtStartup, WaitForWorkersReady]
                    description: AtStartup (default) creates all pods at once; WaitForWorkersReady the launcher last.
                  runLauncherAsWorker: {type: boolean, description: Give the launcher GPUs and a hostfile line.}
                  slotsPerWorker: {type: integer, format: int32, maximum: 2147483647, minimum: 1, description: 'Processes
                      a pod. Default 1; for Torch, one a GPU.'}
                  sshAuthMountPath: {type: string, description: Where MPI's ssh keys go. Default /root/.ssh., pattern: ^/.+}
                  framework:
                    type: string
                    enum: [Plain, OpenMPI, IntelMPI, MPICH, Torch]
                    description: Which environment the pods get. Default Plain.
                  mainContainer: {type: string, description: The container whose exit decides in each pod., maxLength: 63}
                  waitForWorkers: {type: boolean, description: 'The job succeeds only once its workers have, too. Default
                      false.'}
                  setPythonPath: {type: boolean, description: False leaves the image's PYTHONPATH alone. Default true.}
                  backoffLimit: {type: integer, format: int32, maximum: 2147483647, minimum: 0, description: How often the
                      whole job restarts after a failure. Default 0.}
                  disruptionLimit: {type: integer, format: int32, maximum: 2147483647, minimum: 0, description: 'How often
                      it restarts after a lost node or an eviction, without spending backoffLimit.'}
                  startupTimeoutSeconds: {type: integer, format: int32, maximum: 2147483647, minimum: 1, description: How
                      long the pods may take to start. Default 1200.}
                  activeDeadlineSeconds: {type: integer, format: int32, maximum: 2147483647, minimum: 1, description: 'Fail
                      the job this long after its launch, restarts included. By default, never.'}
                  failureRules:
                    type: array
                    items:
                      type: object
                      required: [action]
                      properties:
                        action:
                          type: string
                          enum: [Restart, Fail]
                          description: Restart counts as a disruption, and Fail ends the job at once.
                        exitCodes:
                          type: array
                          items: {type: integer, minimum: 1, maximum: 255}
                          description: Any of these.
                          maxItems: 255
                        logPattern: {type: string, maxLength: 1024, description: An RE2 pattern for a line near the end of
                            the pod's log.}
                    description: The first whose fields all match the first fault decides.
                    maxItems: 20
                  hangTimeoutSeconds: {type: integer, format: int32, maximum: 2147483647, minimum: 1, description: 'End an
                      attempt that has made no progress for this long. By default, never.'}
                  progressPattern: {type: string, maxLength: 1024, description: An RE2 pattern. Only a line that matches is
                      progress.}
                  overrides:
                    type: object
                    additionalProperties: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    description: By cluster, a patch to the pod templates. Lists merge by name.
                    maxProperties: 64
                  workdir:
                    type: object
                    required: [name, parts]
                    properties:
                      name: {type: string, description: 'Of the upload, after its content.', pattern: '^fournos-workdir-[0-9a-f]{32}$'}
                      parts: {type: integer, description: How many ConfigMaps hold it., minimum: 1, maximum: 16}
                    description: The files that each pod starts in. `--workdir` sets it.
                description: Run a launcher, and perhaps workers, as pods on the cluster.
              scheduledStartTime: {type: string, format: date-time, pattern: '^[1-9][-0-9]{9}[Tt][0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]+)?([Zz]|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$',
                description: Do not queue before this time.}
              schedule: {type: string, maxLength: 253, description: 'A cron expression, in UTC. The job runs nothing, and
                  starts copies of itself.'}
              ttl: {type: string, maxLength: 253, description: 'Delete the job this long after it has ended, such as 90s,
                  1h30m or 7d.'}
              ttlSecondsAfterFinished: {type: integer, format: int32, maximum: 2147483647, minimum: 0, description: 'The same
                  in seconds. Of both, the shorter counts.'}
              executionEngine: {type: object, x-kubernetes-preserve-unknown-fields: true, description: Run a Tekton pipeline
                  on the hub. It is kept as it is.}
              pipeline: {type: string, maxLength: 253, description: The Tekton Pipeline to run., default: fournos-full}
              secretRefs:
                type: array
                items: {type: string}
                description: Vault entries to mount into the pipeline.
                maxItems: 256
              clusterless: {type: boolean, description: Run the pipeline with no target cluster and no quota.}
          status:
            type: object
            properties:
              phase:
                type: string
                enum: [Scheduled, Recurring, Resolving, Pending, Admitted, Running, Stopping, Suspended, Succeeded, Failed,
                  Stopped]
                description: Where the job is in its life.
              cluster: {type: string, description: The cluster that the job was admitted to.}
              message: {type: string, description: 'What the job waits for, does, or ended with.'}
              observedGeneration: {type: integer, description: The generation of the spec that this status answers.}
              observedRetry: {type: integer, description: The spec.retry that this status answers.}
              retries:
                type: array
                items:
                  type: object
                  required: [when, afterAttempt, phase]
                  properties:
                    when: {type: string, format: date-time}
                    afterAttempt: {type: integer, description: 'The number of the last attempt that had launched, or 0.'}
                    phase:
                      type: string
                      enum: [Scheduled, Recurring, Resolving, Pending, Admitted, Running, Stopping, Suspended, Succeeded,
                        Failed, Stopped]
                      description: How the job had ended.
                    message: {type: string}
                    completionTime: {type: string, format: date-time}
                description: The last ten retries, each with the end before it.
              queuedAt: {type: string, format: date-time, description: 'When it joined the end of the queue, if not at its
                  creation.'}
              queueSequence: {type: integer, description: Orders the jobs that joined the queue in the same second.}
              startTime: {type: string, format: date-time, description: When the job first launched something.}
              completionTime: {type: string, format: date-time, description: When the job ended.}
              lastScheduledTime: {type: string, format: date-time, description: The time of the schedule's latest run.}
              nextScheduledTime: {type: string, format: date-time, description: The time of the schedule's next run.}
              startingRun: {type: string, description: The name of the run that is being created.}
              restarts: {type: integer, description: Restarts that count against backoffLimit.}
              disruptions: {type: integer, description: 'Attempts that a lost node, an eviction or the like has ended.'}
              firstRanOn: {type: string, description: 'Where it first ran, once a later attempt has been admitted.'}
              avoidedClusters:
                type: array
                items:
                  type: object
                  required: [name, cause, message, until]
                  properties:
                    name: {type: string}
                    cause:
                      type: string
                      enum: [Succeeded, ProgramFailed, Invalid, DeadlineExceeded, Unschedulable, ImagePull, Mount, NodeRejected,
                        TargetRefused, NodeLost, NodeShutdown, Evicted, LeaseExpired, HardwareFailed, DeviceError, Hung, Stopped,
                        Suspended, Preempted, Drained, ClusterLost]
                    message: {type: string}
                    until: {type: string, format: date-time}
                    tries: {type: integer}
                    needsRoom: {type: boolean, description: 'All that it lacked was room, which may appear at any time.'}
                description: Where it could not start, and why.
              excludedClusters:
                type: array
                items:
                  type: object
                  required: [name, reason, message, since]
                  properties:
                    name: {type: string}
                    reason:
                      type: string
                      enum: [NeverFits, OutsidePods, NoRoom]
                    message: {type: string}
                    since: {type: string, format: date-time}
                description: Where its pods do not fit, and why.
              roomKeptOn: {type: string, description: The cluster where nodes are kept free for it.}
              sweepTurn: {type: boolean, description: 'Under maxRunning: whether it has its turn, or waits for it.'}
              sharesPin: {type: boolean, description: 'It shares its pinned cluster: its team may not take a whole one.'}
              gpuType: {type: string, description: 'The type of GPU that it has, or waits for.'}
              pinnedGpuMemoryGB:
                type: object
                additionalProperties: {type: integer}
                description: By type, the memory that its pin guarantees.
              redirectedFrom: {type: string, description: The cluster that the job is being kept away from.}
              redirectCount: {type: integer, description: All redirects so far. It never falls.}
              redirectsUndone: {type: integer, description: 'Redirects that are free: undone, or before a retry.'}
              redirects:
                type: array
                items:
                  type: object
                  properties:
                    from: {type: string}
                    to: {type: string}
                    when: {type: string, format: date-time}
                    why: {type: string}
                    undone: {type: boolean}
                description: The last ten redirects.
              attempt:
                type: object
                properties:
                  uid: {type: string}
                  number: {type: integer}
                  cluster: {type: string}
                  workloadUID: {type: string}
                  admittedAt: {type: string, format: date-time}
                  launchedAt: {type: string, format: date-time}
                  fence:
                    type: object
                    required: [leaseSeconds, graceSeconds]
                    properties:
                      leaseSeconds: {type: integer, description: How far ahead the pods' lease is set.}
                      graceSeconds: {type: integer, description: The longest that may pass between SIGTERM and SIGKILL.}
                      mode:
                        type: string
                        enum: [Strict, LeaseOrProof, Proof, 'Off']
                        description: What the next attempt waits for. Default Strict.
                      noGuardReason: {type: string, description: Why a job that allows restarts has no guard here.}
                      guardFailure: {type: string, description: Why its guard did not start. Later attempts here have none.}
                      clockLagSeconds: {type: integer, description: 'Added to the wait, because a clock was found to be this
                          far behind.'}
                      requested:
                        type: array
                        items: &id001 {type: string}
                        description: The roles whose pods may have been created.
                      requestedBy: {type: string, description: The daemon that was to create the last of them.}
                      requestedAtVersion: {type: string, description: The pods' resourceVersion before they were asked for.}
                      hosts:
                        type: array
                        items:
                          type: object
                          required: [node]
                          properties:
                            node: {type: string}
                            bootID: {type: string}
                        description: Where the launcher and each worker run.
                      lostCloudNodes:
                        type: array
                        items: {type: string}
                        description: Its nodes that have a providerID and were last seen not Ready.
                      deletedAt: {type: string, format: date-time, description: 'Since when each pod has been deleted, or
                          has ended.'}
                      unconfirmedNodes:
                        type: array
                        items: {type: string}
                        description: Where a program without a guard may still run.
                      awaitsProof: {type: string, description: 'The same in words, while the job waits because of it.'}
                      revoked: {type: boolean, description: The lease may not be renewed.}
                      expiresBy: {type: string, format: date-time, description: No pod's lease is later than this. Set while
                          it is revoked.}
                    description: Set at the launch of pods. No edit changes it.
                  activeSince: {type: string, format: date-time, description: What activeDeadlineSeconds counts from.}
                  created:
                    type: array
                    items: &id002 {type: string}
                    description: The roles whose pods have all been seen. One that goes is lost.
                  blockedSince: {type: string, format: date-time, description: Since when something has kept a pod from starting.}
                  began: {type: boolean, description: The program may have begun its work.}
                  startedAt: {type: string, format: date-time, description: When all of its pods had started.}
                  launcherSucceeded: {type: boolean, description: 'Under waitForWorkers: the launcher''s pod may go.'}
                  succeededWorkers:
                    type: array
                    items: {type: integer}
                    description: The workers whose pods may go.
                  staysBecause: {type: string, description: Why the drain of its cluster leaves it there.}
                  defaultDisruptionLimit: {type: integer, description: 'The daemon''s, for a job that sets none.'}
                  ending:
                    type: string
                    enum: [Finish, Restart, Requeue, Relocate, Shutdown, Review]
                    description: What follows once its pods are gone.
                  endingAt: {type: string, format: date-time}
                  cause:
                    type: string
                    enum: [Succeeded, ProgramFailed, Invalid, DeadlineExceeded, Unschedulable, ImagePull, Mount, NodeRejected,
                      TargetRefused, NodeLost, NodeShutdown, Evicted, LeaseExpired, HardwareFailed, DeviceError, Hung, Stopped,
                      Suspended, Preempted, Drained, ClusterLost]
                    description: Why it ended.
                  reason: {type: string, description: The same in words.}
                  node: {type: string, description: The node of the pod that ended it.}
                  pod: {type: string, description: The pod that failed first.}
                  evidence: {type: string, description: 'The line of its log, or the node''s verdict, that gave the cause.'}
                  lastProgressAt: {type: string, format: date-time, description: 'When its program last printed, as known
                      at its end.'}
                  restartAt: {type: string, format: date-time, description: 'After quick failures in a row, when the next
                      attempt may start.'}
                  nodeAtFault: {type: boolean, description: No user could have brought that about.}
                  finishedAt: {type: string, format: date-time}
                  closedAt: {type: string, format: date-time, description: 'When finishedAt was stored, if that was later.'}
                  resumedAt: {type: string, format: date-time, description: 'When the job was last resumed, before the next
                      attempt.'}
                  abandoned: {type: boolean, description: Given up without seeing its pods go.}
                  workers: {type: integer, description: How many it had. The job may have another number by now.}
                  gpus:
                    type: object
                    required: [gpuType, gpuCount]
                    properties:
                      gpuType: {type: string}
                      gpuCount: {type: integer}
                    description: What it was admitted with, and its GPU-hours are counted from.
                description: The current or last attempt. Each admission and restart is one.
              pastAttempts:
                type: array
                items:
                  type: object
                  properties:
                    uid: {type: string}
                    number: {type: integer}
                    cluster: {type: string}
                    workloadUID: {type: string}
                    admittedAt: {type: string, format: date-time}
                    launchedAt: {type: string, format: date-time}
                    fence:
                      type: object
                      required: [leaseSeconds, graceSeconds]
                      properties:
                        leaseSeconds: {type: integer, description: How far ahead the pods' lease is set.}
                        graceSeconds: {type: integer, description: The longest that may pass between SIGTERM and SIGKILL.}
                        mode:
                          type: string
                          enum: [Strict, LeaseOrProof, Proof, 'Off']
                          description: What the next attempt waits for. Default Strict.
                        noGuardReason: {type: string, description: Why a job that allows restarts has no guard here.}
                        guardFailure: {type: string, description: Why its guard did not start. Later attempts here have none.}
                        clockLagSeconds: {type: integer, description: 'Added to the wait, because a clock was found to be
                            this far behind.'}
                        requested:
                          type: array
                          items: *id001
                          description: The roles whose pods may have been created.
                        requestedBy: {type: string, description: The daemon that was to create the last of them.}
                        requestedAtVersion: {type: string, description: The pods' resourceVersion before they were asked for.}
                        hosts:
                          type: array
                          items:
                            type: object
                            required: [node]
                            properties:
                              node: {type: string}
                              bootID: {type: string}
                          description: Where the launcher and each worker run.
                        lostCloudNodes:
                          type: array
                          items: {type: string}
                          description: Its nodes that have a providerID and were last seen not Ready.
                        deletedAt: {type: string, format: date-time, description: 'Since when each pod has been deleted, or
                            has ended.'}
                        unconfirmedNodes:
                          type: array
                          items: {type: string}
                          description: Where a program without a guard may still run.
                        awaitsProof: {type: string, description: 'The same in words, while the job waits because of it.'}
                        revoked: {type: boolean, description: The lease may not be renewed.}
                        expiresBy: {type: string, format: date-time, description: No pod's lease is later than this. Set while
                            it is revoked.}
                      description: Set at the launch of pods. No edit changes it.
                    activeSince: {type: string, format: date-time, description: What activeDeadlineSeconds counts from.}
                    created:
                      type: array
                      items: *id002
                      description: The roles whose pods have all been seen. One that goes is lost.
                    blockedSince: {type: string, format: date-time, description: Since when something has kept a pod from
                        starting.}
                    began: {type: boolean, description: The program may have begun its work.}
                    startedAt: {type: string, format: date-time, description: When all of its pods had started.}
                    launcherSucceeded: {type: boolean, description: 'Under waitForWorkers: the launcher''s pod may go.'}
                    succeededWorkers:
                      type: array
                      items: {type: integer}
                      description: The workers whose pods may go.
                    staysBecause: {type: string, description: Why the drain of its cluster leaves it there.}
                    defaultDisruptionLimit: {type: integer, description: 'The daemon''s, for a job that sets none.'}
                    ending:
                      type: string
                      enum: [Finish, Restart, Requeue, Relocate, Shutdown, Review]
                      description: What follows once its pods are gone.
                    endingAt: {type: string, format: date-time}
                    cause:
                      type: string
                      enum: [Succeeded, ProgramFailed, Invalid, DeadlineExceeded, Unschedulable, ImagePull, Mount, NodeRejected,
                        TargetRefused, NodeLost, NodeShutdown, Evicted, LeaseExpired, HardwareFailed, DeviceError, Hung, Stopped,
                        Suspended, Preempted, Drained, ClusterLost]
                      description: Why it ended.
                    reason: {type: string, description: The same in words.}
                    node: {type: string, description: The node of the pod that ended it.}
                    pod: {type: string, description: The pod that failed first.}
                    evidence: {type: string, description: 'The line of its log, or the node''s verdict, that gave the cause.'}
                    lastProgressAt: {type: string, format: date-time, description: 'When its program last printed, as known
                        at its end.'}
                    restartAt: {type: string, format: date-time, description: 'After quick failures in a row, when the next
                        attempt may start.'}
                    nodeAtFault: {type: boolean, description: No user could have brought that about.}
                    finishedAt: {type: string, format: date-time}
                    closedAt: {type: string, format: date-time, description: 'When finishedAt was stored, if that was later.'}
                    resumedAt: {type: string, format: date-time, description: 'When the job was last resumed, before the next
                        attempt.'}
                    abandoned: {type: boolean, description: Given up without seeing its pods go.}
                    workers: {type: integer, description: How many it had. The job may have another number by now.}
                    gpus:
                      type: object
                      required: [gpuType, gpuCount]
                      properties:
                        gpuType: {type: string}
                        gpuCount: {type: integer}
                      description: What it was admitted with, and its GPU-hours are counted from.
                description: The ten attempts before it.
              workers:
                type: object
                properties:
                  ready: {type: integer}
                  desired: {type: integer}
                description: How many workers are Ready, of how many.
              pipelineRun: {type: string, description: The name of the attempt's PipelineRun.}
              dashboardURL: {type: string, description: The run in the Tekton Dashboard.}
              notified:
                type: object
                additionalProperties: {type: string}
                description: The last end, restart and stall that were announced.
              conditions:
                type: array
                items:
                  type: object
                  required: [type, status]
                  properties:
                    type: {type: string}
                    status:
                      type: string
                      enum: ['True', 'False', Unknown]
                    reason: {type: string}
                    message: {type: string}
                    lastTransitionTime: {type: string, format: date-time}
              engineStatus: {type: object, x-kubernetes-preserve-unknown-fields: true, description: Written by the execution
                  engine.}
        required: [spec]
