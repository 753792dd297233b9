# Our own logs, in the shape of public reports. docs/contributors/verdicts.md explains the fields.

- report: https://github.com/nagadit/DeepFaceLab_Linux/issues/89
  label: hardware
  found: Another machine worked.
  verdict: hardware
  pods:
    - exit: 134
      log: |
        F statusor.cc:34] Internal: failed call to cuDevicePrimaryCtxRetain: CUDA_ERROR_ECC_UNCORRECTABLE: uncorrectable ECC error encountered

- report: https://github.com/vllm-project/vllm/issues/5222
  label: hardware
  found: Other hardware worked.
  verdict: hardware
  pods:
    - exit: 1
      log: |
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            model.cuda()
        RuntimeError: CUDA error: uncorrectable ECC error encountered
        Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.

- report: https://github.com/NVIDIA/semantic-segmentation/issues/33
  label: unknown
  found: A bad GPU was suspected.
  verdict: hardware
  pods:
    - exit: 134
      log: |
        epoch 18 loss 0.41
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            x = x.cuda()
        RuntimeError: cuda runtime error (39) : uncorrectable ECC error encountered at THCCachingHostAllocator.cpp:265
        terminate called without an active exception

- report: https://github.com/kohya-ss/sd-scripts/issues/1434
  label: unknown
  found: One of two rented GPUs failed.
  verdict: hardware
  first: 1
  pods:
    - exit: 1
      torchrun: 1
      log: |
        ~ 2
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            loss.backward()
        torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:1691, remote process exited or there was a network error, NCCL version 2.21.5
    - exit: 1
      torchrun: -6
      log: |
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            t = embed(t)
        RuntimeError: CUDA error: uncorrectable ECC error encountered
        Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.
        [E ProcessGroupNCCL.cpp:916] [Rank 1] NCCL watchdog thread terminated with exception: CUDA error: uncorrectable ECC error encountered
        frame #0: c10::Error::Error(c10::SourceLocation, std::string) + 0x57 (0x7f11ecc04617 in /opt/torch/lib/libc10.so)
        ~ 20

- report: https://github.com/huggingface/trl/issues/4149
  label: unknown
  found: One rank failed as it chose its device.
  verdict: hardware
  first: 1
  pods:
    - exit: null
      log: |
        loading the tokenizer
    - exit: 1
      torchrun: 1
      log: |
        [rank1]: Traceback (most recent call last):
        [rank1]:   File "/work/train.py", line 88, in main
        [rank1]:     torch.cuda.set_device(rank)
        [rank1]: torch.AcceleratorError: CUDA error: uncorrectable ECC error encountered

- report: https://github.com/huggingface/accelerate/issues/1192
  label: unknown
  found: Nobody found the cause.
  verdict: hardware
  pods:
    - exit: 1
      torchrun: 1
      log: |
        │ ❱ 88 │   loss = model(batch)   │
        ╰────────────────────────────────╯
        RuntimeError: CUDA error: uncorrectable ECC error encountered

- report: https://github.com/Time-Search/TimeSearch-R/issues/9
  label: unknown
  found: An ECC error came with a timeout.
  verdict: hardware
  first: 1
  pods:
    - exit: 1
      torchrun: -6
      log: |
        step 40 loss 1.2
        ~ 600
        [rank0]:[E101 10:00:00.1 ProcessGroupNCCL.cpp:616] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=71, OpType=ALLREDUCE, Timeout(ms)=600000) ran for 600009 milliseconds before timing out.
        frame #0: c10::Error::Error(c10::SourceLocation, std::string) + 0x57 (0x7f11ecc04617 in /opt/torch/lib/libc10.so)
    - exit: null
      log: |
        ~ 1
        [rank1]: Traceback (most recent call last):
        [rank1]:   File "/work/train.py", line 88, in main
        [rank1]:     loss.backward()
        [rank1]: RuntimeError: CUDA error: uncorrectable ECC error encountered

- report: https://github.com/MIC-DKFZ/nnUNet/issues/1519
  label: unknown
  found: Nobody found the cause.
  verdict: hardware
  pods:
    - exit: 1
      log: |
        Epoch 31
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            scaler.step(opt)
        RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution
        Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.

- report: https://github.com/quanpn90/NMTGMinor/issues/28
  label: unknown
  found: One GPU; a newer PyTorch did not crash, so software may have had a part.
  verdict: hardware
  pods:
    - exit: 1
      log: |
        Epoch 1, 800/9000; ppl 560
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            loss.backward()
        RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution

- report: https://github.com/BVLC/caffe/issues/3377
  label: hardware
  found: Too little power.
  verdict: device
  pods:
    - exit: 134
      log: |
        F0101 10:00:00.5 41 math_functions.cu:79] Check failed: error == cudaSuccess (4 vs. 0)  unspecified launch failure
        *** Check failure stack trace: ***
            @     0x7f0000001e6d  (unknown)

- report: https://github.com/NVIDIA/open-gpu-kernel-modules/issues/900
  label: hardware
  found: Xid 79 under load, which only the kernel's log shows.
  verdict: device
  pods:
    - exit: 1
      log: |
        step 1 loss 9.1
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            loss.item()
        RuntimeError: CUDA error: unspecified launch failure

- report: https://github.com/wilicc/gpu-burn/issues/1
  label: hardware
  found: The GPU fell off the bus.
  verdict: program
  pods:
    - exit: 1
      log: |
        Failure during compute: Error in "read results": CUDA_ERROR_UNKNOWN

- report: https://github.com/MIC-DKFZ/nnUNet/issues/527
  label: hardware
  found: A faulty card and power spikes; the run just died.
  verdict: program
  pods:
    - exit: 255
      log: |
        epoch 0

- report: https://github.com/karpathy/llm.c/issues/114
  label: program
  found: A kernel's bug was fixed.
  verdict: device
  missed_as: program # The error's words stand alone on a line of their own.
  pods:
    - exit: 1
      log: |
        step 19: train loss 4.4
        [CUDA ERROR] at file train.cu:900:
        an illegal memory access was encountered

- report: https://github.com/half-potato/ever_training/issues/7
  label: program
  found: The renderer was fixed.
  verdict: device
  pods:
    - exit: 1
      log: |
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            image = render(view)
        RuntimeError: CUDA error: an illegal memory access was encountered
        Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.

- report: https://github.com/fla-org/flash-linear-attention/issues/1080
  label: program
  found: A 32-bit offset overflowed.
  verdict: device
  pods:
    - exit: 1
      log: |
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            out = kernel[grid](q, k)
        RuntimeError: Triton Error [CUDA]: an illegal memory access was encountered

- report: https://github.com/bubbliiiing/mask-rcnn-tf2/issues/32
  label: unknown
  found: Nobody found the cause.
  verdict: device
  pods:
    - exit: 134
      log: |
        Epoch 2/50
        E cuda_event.cc:29] Error polling for event status: failed to query event: CUDA_ERROR_ILLEGAL_ADDRESS: an illegal memory access was encountered
        F device_event_mgr.cc:221] Unexpected Event status: 1

- report: https://github.com/tensorflow/tensorflow/issues/41891
  label: program
  found: It happened on every machine, for certain batch sizes.
  verdict: device
  pods:
    - exit: 134
      log: |
        E cuda_event.cc:29] failed to query event: CUDA_ERROR_ILLEGAL_ADDRESS: an illegal memory access was encountered

- report: https://github.com/jax-ml/jax/issues/25002
  label: program
  found: Small changes to the code made it go away.
  verdict: device
  pods:
    - exit: 1
      log: |
        E0101 pjrt_stream_executor_client.cc:3067] Execution of replica 0 failed: INTERNAL: CUDA_ERROR_ILLEGAL_ADDRESS: an illegal memory access was encountered.
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            energy = state.expect(h)
        jaxlib.xla_extension.XlaRuntimeError: INTERNAL: CUDA_ERROR_ILLEGAL_ADDRESS: an illegal memory access was encountered

- report: https://github.com/ultralytics/ultralytics/issues/24536
  label: unknown
  found: The maintainers could not reproduce it.
  verdict: device
  pods:
    - exit: 1
      torchrun: 1
      log: |
        [rank5]: Traceback (most recent call last):
        [rank5]:   File "/work/train.py", line 88, in main
        [rank5]:     scaler.step(opt)
        [rank5]: RuntimeError: CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error
        [rank5]: Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.

- report: https://github.com/NVIDIA/nccl/issues/1653
  label: unknown
  found: Nobody found the cause.
  verdict: device
  pods:
    - exit: 1
      log: |
        w0:28:35 [0] include/alloc.h:112 NCCL WARN Cuda failure 999 'unknown error'
        trainer - ERROR - torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:1691, unhandled cuda error (run with NCCL_DEBUG=INFO for details), NCCL version 2.21.5
        ncclUnhandledCudaError: Call to CUDA function failed.
        Last error:
        Cuda failure 999 'unknown error'
        ~ 8
        wandb: Run summary:
        wandb:   loss 0.27
        ~ 3
        wandb:   step 900

- report: https://github.com/pytorch/pytorch/issues/35710
  label: infrastructure
  found: The node lacked NVIDIA's fabric manager.
  verdict: device
  pods:
    - exit: 1
      log: |
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            torch.zeros(1).cuda()
        RuntimeError: cuda runtime error (802) : system not yet initialized at THCGeneral.cpp:50

- report: https://github.com/huggingface/huggingface_hub/issues/4134
  label: infrastructure
  found: The node's fabric never became ready.
  verdict: device
  pods:
    - exit: 1
      log: |
        GPU 0: NVIDIA H200
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            torch.cuda.init()
        RuntimeError: Unexpected error from cudaGetDeviceCount(). Did you run some cuda functions before calling NumCudaDevices() that might have already set an error? Error 802: system not yet initialized

- report: https://github.com/hiyouga/LlamaFactory/issues/8968
  label: infrastructure
  found: The fabric manager and the driver differed.
  verdict: device
  pods:
    - exit: 1
      log: |
        [rank3]: Traceback (most recent call last):
        [rank3]:   File "/work/train.py", line 88, in main
        [rank3]:     dist.barrier()
        [rank3]: torch.distributed.DistBackendError: NCCL error in: ProcessGroupNCCL.cpp:1691, unhandled cuda error (run with NCCL_DEBUG=INFO for details), NCCL version 2.21.5
        [rank3]: ncclUnhandledCudaError: Call to CUDA function failed.
        [rank3]: Last error:
        [rank3]: Cuda failure 802 'system not yet initialized'
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            subprocess.run(command, check=True)
        subprocess.CalledProcessError: Command '['torchrun', 'train.py']' returned non-zero exit status 1.

- report: https://github.com/ROCm/legacy-rocm-build/issues/4021
  label: unknown
  found: It came and went on MI300X.
  verdict: device
  pods:
    - exit: 1
      torchrun: -6
      log: |2
         30%|███      | 90/300 [40:00<93:20, 26.6s/it]Memory access fault by GPU node-2 (Agent handle: 0x55aa10) on address 0x7f0000a000. Reason: Write access to a read-only page.

- report: https://github.com/pytorch/pytorch/issues/97074
  label: program
  found: A bug of PyTorch's on ROCm was fixed.
  verdict: device
  pods:
    - exit: 134
      log: |
        iter 0: loss 4.2
        Memory access fault by GPU node-2 (Agent handle: 0x55aa10) on address 0x7f0000a000. Reason: Page not present or supervisor privilege.

- report: https://github.com/ROCm/tensorflow-upstream/issues/414
  label: unknown
  found: Nobody found the cause.
  verdict: device
  pods:
    - exit: 134
      log: |
        step 5200 loss 0.8
        Memory access fault by GPU node-2 (Agent handle: 0x55aa10) on address 0x7f0000a000. Reason: Page not present or supervisor privilege.
        Aborted (core dumped)
