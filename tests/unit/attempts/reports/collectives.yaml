# Our own logs, in the shape of public reports. docs/contributors/verdicts.md explains the fields.

- report: https://github.com/NVIDIA/nccl/issues/1405
  label: unknown
  found: Nobody found the cause.
  verdict: device
  first: 0
  pods:
    - exit: 1
      torchrun: 1
      log: |
        w:34:39 [4] transport/net_ib.cc:1295 NCCL WARN NET/IB : Got completion from peer 192.0.2.7<5486> with status=12 opcode=0 len=0 vendor err 129 (Recv)
        [rank4]: Traceback (most recent call last):
        [rank4]:   File "/work/train.py", line 88, in main
        [rank4]:     loss.backward()
        [rank4]: torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:1691, remote process exited or there was a network error, NCCL version 2.21.5
    - exit: 1
      torchrun: 1
      log: |
        ~ 3
        [rank9]: Traceback (most recent call last):
        [rank9]:   File "/work/train.py", line 88, in main
        [rank9]:     loss.backward()
        [rank9]: torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:1691, remote process exited or there was a network error, NCCL version 2.21.5

- report: https://github.com/pytorch/pytorch/issues/81628
  label: infrastructure
  found: The default GID did not reach across switches.
  verdict: device
  first: 0
  pods:
    - exit: 1
      log: |
        w:34:39 [4] transport/net_ib.cc:1295 NCCL WARN NET/IB : Got completion from peer 192.0.2.7<3856> with error 12, opcode 0, len 0, vendor err 129
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            dist.barrier()
        RuntimeError: NCCL communicator was aborted on rank 0.
    - exit: null
      log: |
        waiting at the barrier

- report: https://github.com/NVIDIA/nccl/issues/1170
  label: infrastructure
  found: The NICs could not reach each other.
  verdict: device
  first: 0
  pods:
    - exit: 1
      torchrun: -6
      log: |
        w:34:39 [4] transport/net_ib.cc:1295 NCCL WARN NET/IB : Got completion from peer 192.0.2.9<4100> with error 12, opcode 0, len 0, vendor err 129
        torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:1691, remote process exited or there was a network error, NCCL version 2.21.5
    - exit: 1
      torchrun: -6
      log: |
        ~ 1
        w:34:39 [4] transport/net_ib.cc:1295 NCCL WARN NET/IB : Got completion from peer 192.0.2.8<4100> with error 12, opcode 0, len 0, vendor err 129
        torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:1691, remote process exited or there was a network error, NCCL version 2.21.5

- report: https://github.com/NVIDIA/nccl/issues/426
  label: infrastructure
  found: RoCE between two hosts did not work.
  verdict: device
  first: 0
  mpi: true
  pods:
    - exit: 3
      log: |
        w:34:39 [4] transport/net_ib.cc:1295 NCCL WARN NET/IB : Got completion with error 12, opcode 0, len 0, vendor err 129
        mpirun detected that one or more processes exited with non-zero status, thus causing
    - exit: null
      log: |
        sshd is listening

- report: https://github.com/EleutherAI/bergson/pull/444
  label: program
  found: Rank 0 worked alone for longer than the timeout.
  verdict: hung
  first: 1
  pods:
    - exit: null
      log: |
        saving the factors
    - exit: 1
      torchrun: -6
      log: |
        ~ 600
        [rank1]:[E101 10:00:00.1 ProcessGroupNCCL.cpp:616] [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=71, OpType=ALLREDUCE, Timeout(ms)=600000) ran for 600009 milliseconds before timing out.
        frame #0: c10::Error::Error(c10::SourceLocation, std::string) + 0x57 (0x7f11ecc04617 in /opt/torch/lib/libc10.so)

- report: https://github.com/hiyouga/LlamaFactory/issues/8261
  label: unknown
  found: Nobody found the cause.
  verdict: hung
  pods:
    - exit: 1
      torchrun: -6
      log: |
        {'loss': 0.0, 'epoch': 0.01}
        ~ 600
          1%|▏   | 24/1700 [01:08<80:00,  2.8s/it][rank5]:[E101 10:00:00.1 ProcessGroupNCCL.cpp:616] [Rank 5] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=71, OpType=ALLREDUCE, Timeout(ms)=600000) ran for 600009 milliseconds before timing out.

- report: https://github.com/XPixelGroup/BasicSR/issues/737
  label: unknown
  found: Nobody found the cause.
  verdict: hung
  first: 0
  pods:
    - exit: 1
      torchrun: -6
      log: |
        ~ 600
        [rank0]:[E101 10:00:00.1 ProcessGroupNCCL.cpp:616] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=71, OpType=ALLREDUCE, Timeout(ms)=600000) ran for 600009 milliseconds before timing out.
    - exit: 1
      torchrun: -6
      log: |
        ~ 601
        [rank1]:[E101 10:00:00.1 ProcessGroupNCCL.cpp:616] [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=71, OpType=ALLREDUCE, Timeout(ms)=600000) ran for 600009 milliseconds before timing out.
    - exit: 1
      torchrun: -6
      log: |
        ~ 601
        [rank2]:[E101 10:00:00.1 ProcessGroupNCCL.cpp:616] [Rank 2] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=71, OpType=ALLREDUCE, Timeout(ms)=600000) ran for 600009 milliseconds before timing out.

- report: https://github.com/pytorch/pytorch/issues/118369
  label: unknown
  found: A rank that missed a collective was suspected.
  verdict: hung
  pods:
    - exit: 1
      torchrun: -6
      log: |
        ~ 1800
        [rank7]:[E101 10:00:00.1 ProcessGroupNCCL.cpp:616] [Rank 7] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=71, OpType=ALLREDUCE, Timeout(ms)=1800000) ran for 1800009 milliseconds before timing out.
        terminate called after throwing an instance of 'c10::DistBackendError'
          what():  [Rank 7] NCCL watchdog thread terminated with exception: [Rank 7] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=71)
        frame #0: c10::Error::Error(c10::SourceLocation, std::string) + 0x57 (0x7f11ecc04617 in /opt/torch/lib/libc10.so)

- report: https://github.com/ultralytics/yolov5/issues/12429
  label: unknown
  found: Nobody found the cause.
  verdict: hung
  first: 0
  pods:
    - exit: 1
      torchrun: -6
      log: |
        ~ 1800
        [rank1]:[E101 10:00:00.1 ProcessGroupNCCL.cpp:616] [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=71, OpType=ALLGATHER, Timeout(ms)=1800000) ran for 1800009 milliseconds before timing out.
    - exit: 1
      torchrun: -6
      log: |
        ~ 1802
        terminate called after throwing an instance of 'std::runtime_error'
          what():  NCCL error: remote process exited or there was a network error, NCCL version 2.14.3

- report: https://github.com/Peterande/D-FINE/issues/75
  label: unknown
  found: Nobody found the cause.
  verdict: hung
  pods:
    - exit: 1
      torchrun: 1
      log: |
        Epoch 71 done
        ~ 1800
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            work.wait()
        RuntimeError: [../third_party/gloo/gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 1800000ms for send operation to completeRuntimeError
        : [../third_party/gloo/gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 1800000ms for recv operation to complete
        [rank0]:[E101 10:00:00.1 ProcessGroupNCCL.cpp:616] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=71, OpType=_ALLGATHER_BASE, Timeout(ms)=1800000) ran for 1800009 milliseconds before timing out.

- report: https://github.com/FoundationVision/VNext/issues/9
  label: unknown
  found: One GPU of eight stood idle.
  verdict: hung
  pods:
    - exit: 1
      log: |
        iter 300 loss 7.0
        ~ 1800
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            mp.spawn(run)
        torch.multiprocessing.spawn.ProcessRaisedException:
        -- Process 3 terminated with the following error:
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            gather(metrics)
        RuntimeError: [../third_party/gloo/gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 1800000ms for send operation to complete

- report: https://github.com/fumiama/Retrieval-based-Voice-Conversion-WebUI/issues/80
  label: unknown
  found: Two AMD GPUs deadlocked.
  verdict: hung
  pods:
    - exit: 1
      log: |
        ~ 1800
        Process Process-1:
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            loss.backward()
        RuntimeError: [../third_party/gloo/gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 1800000ms for recv operation to complete

- report: https://github.com/horovod/horovod/issues/2907
  label: program
  found: One rank killed itself, and its peers did not catch the result.
  verdict: program
  first: 1
  pods:
    - exit: 134
      log: |
        ~ 1
        terminate called after throwing an instance of 'gloo::IoException'
          what():  [gloo/transport/tcp/pair.cc:589] Read error [192.0.2.1]:3977: Connection reset by peer
    - exit: 137
      log: |
        RuntimeError: leaving at epoch 1
        Killed
        ~ 4
    - exit: 134
      log: |
        ~ 1
        terminate called after throwing an instance of 'gloo::IoException'
          what():  [gloo/transport/tcp/pair.cc:589] Connection closed by peer [192.0.2.1]:5416

- report: https://github.com/horovod/horovod/issues/642
  label: program
  found: Rank 0 called exit(1).
  verdict: program
  mpi: true
  pods:
    - exit: 1
      log: |
        rank 0 is leaving
        mpirun detected that one or more processes exited with non-zero status, thus causing

- report: https://github.com/horovod/horovod/issues/3412
  label: unknown
  found: Only the peers' errors were shown.
  verdict: program
  first: 0
  mpi: true
  pods:
    - exit: 1
      log: |
        [1,0]<stderr>:    File "train.py", line 40, in step
        [1,0]<stderr>:tensorflow.python.framework.errors_impl.UnknownError: Horovod has been shut down. This was caused by an exception on one of the ranks or an attempt to allreduce, allgather or broadcast a tensor after one of the ranks finished execution.
        mpirun detected that one or more processes exited with non-zero status, thus causing
    - exit: null
      log: |
        sshd is listening

- report: https://github.com/horovod/horovod/issues/3929
  label: program
  found: Several ranks chose one GPU.
  verdict: program
  mpi: true
  pods:
    - exit: 1
      log: |
        [1,2]<stdout>:w:29:30 [0] init.cc:497 NCCL WARN Duplicate GPU detected : rank 2 and rank 0 both on CUDA device 1000
        mpirun detected that one or more processes exited with non-zero status, thus causing

- report: https://github.com/Peterande/D-FINE/issues/289
  label: program
  found: The script fixed one device for all ranks.
  verdict: program
  pods:
    - exit: 1
      torchrun: 1
      log: |
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            model = DDP(model)
        torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:1691, invalid usage (run with NCCL_DEBUG=WARN for details), NCCL version 2.21.5
        ncclInvalidUsage: This usually reflects invalid usage of NCCL library.
        Last error:
        Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 2000

- report: https://github.com/TheAtticusProject/cuad/issues/9
  label: unknown
  found: It happened at every evaluation.
  verdict: program
  pods:
    - exit: 134
      log: |
        terminate called after throwing an instance of 'std::runtime_error'
          what():  NCCL Error 1: unhandled cuda error

- report: https://github.com/rwth-i6/returnn/issues/1626
  label: program
  found: NCCL found no GPU memory left.
  verdict: program
  certain: true
  pods:
    - exit: 1
      torchrun: 1
      log: |
        ep 13 train, step 99
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            dist.all_reduce(p)
        torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:1691, unhandled cuda error (run with NCCL_DEBUG=INFO for details), NCCL version 2.21.5
        ncclUnhandledCudaError: Call to CUDA function failed.
        Last error:
        Cuda failure 2 'out of memory'

- report: https://github.com/PKU-YuanGroup/Open-Sora-Plan/issues/386
  label: program
  found: NCCL found no GPU memory left.
  verdict: program
  certain: true
  pods:
    - exit: 1
      torchrun: 1
      log: |
        w:30:30 [0] enqueue.cc:1085 NCCL WARN Cuda failure 'out of memory'
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            all_to_all(x)
        RuntimeError: NCCL Error 1: unhandled cuda error
