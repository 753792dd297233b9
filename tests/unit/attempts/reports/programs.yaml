# Our own logs, in the shape of public reports. docs/contributors/verdicts.md explains the fields.

- report: https://github.com/mosaicml/composer/issues/2758
  label: program
  found: An index was out of range, on ROCm.
  verdict: program
  certain: true
  pods:
    - exit: 134
      log: |
        Indexing.hip:1292: indexSelectLargeIndex: Device-side assertion `srcIndex < srcSelectDimSize' failed.

- report: https://github.com/MIC-DKFZ/nnUNet/issues/139
  label: program
  found: The data had labels out of range.
  verdict: program
  certain: true
  pods:
    - exit: 1
      log: |
        THCudaCheck FAIL file=THCTensorMath.cu line=26 error=59 : device-side assert triggered
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            loss.backward()
        RuntimeError: cuda runtime error (59) : device-side assert triggered at THCTensorMath.cu:26

- report: https://github.com/huggingface/trl/issues/1995
  label: program
  found: A token was outside the embedding.
  verdict: program
  certain: true
  pods:
    - exit: 1
      log: |2
          6%|▋   | 89/1400 [92:11<1500:00, 70.0s/it]Indexing.cu:1284: indexSelectLargeIndex: block: [3,0,0], thread: [0,0,0] Assertion `srcIndex < srcSelectDimSize` failed.
        Indexing.cu:1284: indexSelectLargeIndex: block: [3,0,0], thread: [0,0,0] Assertion `srcIndex < srcSelectDimSize` failed.
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            logits = model(ids)
        RuntimeError: CUDA error: device-side assert triggered
        Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.

- report: https://github.com/ultralytics/yolov3/issues/1151
  label: program
  found: The host's memory ran out.
  verdict: program
  certain: true
  pods:
    - exit: 1
      log: |
        epoch 55
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            loss = compute_loss(pred)
        RuntimeError: DataLoader worker (pid 212) is killed by signal: Bus error. It is possible that dataloader's workers are out of shared memory. Please try to raise your shared memory limit.

- report: https://github.com/NVIDIA/Megatron-LM/issues/878
  label: program
  found: Shared memory was full.
  verdict: program
  certain: true
  pods:
    - exit: 1
      torchrun: 1
      log: |
        ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient shared memory (shm).
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            batch = next(loader)
        RuntimeError: DataLoader worker (pid 212) is killed by signal: Bus error. It is possible that dataloader's workers are out of shared memory. Please try to raise your shared memory limit.
        Exception ignored in atexit callback: <function clean_up at 0x7f00>
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            worker.join()
        OSError: [Errno 28] No space left on device

- report: https://github.com/MhLiao/DB/issues/94
  label: unknown
  found: Nobody found the cause.
  verdict: program
  pods:
    - exit: 1
      log: |
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            for batch in loader:
        RuntimeError: DataLoader worker (pid 259) is killed by signal: Segmentation fault.

- report: https://github.com/h2oai/h2o-llmstudio/issues/214
  label: program
  found: Earlier runs had filled the volume.
  verdict: program
  pods:
    - exit: 1
      log: |
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            torch.save(state, path)
        RuntimeError: [enforce fail at inline_container.cc:471] . PytorchStreamWriter failed writing file data/22: file write failed
        During handling of the above exception, another exception occurred:
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            writer.close()
        RuntimeError: [enforce fail at inline_container.cc:337] . unexpected pos 9000 vs 8896

- report: https://github.com/pytorch/pytorch/issues/10577
  label: program
  found: The disk was full.
  verdict: program
  pods:
    - exit: 1
      log: |
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            torch.save(state, path)
        RuntimeError: write(): fd 29 failed with Input/output error

- report: https://github.com/Sachini/ronin/issues/51
  label: program
  found: The disk was full.
  verdict: program
  pods:
    - exit: 1
      log: |
        [W NNPACK.cpp:53] Could not initialize NNPACK! Reason: Unsupported hardware.
        Epoch 0, loss 0.05
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            torch.save(state, path)
        RuntimeError: File out/checkpoint_0.pt cannot be opened.

- report: https://github.com/rwth-i6/returnn/issues/1829
  label: infrastructure
  found: A shared file system failed one write.
  verdict: program
  pods:
    - exit: 1
      torchrun: 1
      log: |
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            torch.save(state, path)
        RuntimeError: [enforce fail at inline_container.cc:471] . PytorchStreamWriter failed writing file data/22: file write failed

- report: https://github.com/XavierXiao/Dreambooth-Stable-Diffusion/issues/45
  label: program
  found: The host's memory ran out at a checkpoint.
  verdict: program
  certain: true
  pods:
    - exit: 1
      log: |
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            torch.save(state, path)
        MemoryError
        During handling of the above exception, another exception occurred:
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            writer.close()
        RuntimeError: [enforce fail at inline_container.cc:300] . unexpected pos 600 vs 496

- report: https://github.com/ZhehengJiangLancaster/AMVUR/issues/2
  label: program
  found: Memory grew until a rank was killed.
  verdict: program
  pods:
    - exit: 1
      torchrun: -9
      log: |
        epoch 5 iter 100

- report: https://github.com/hpcaitech/ColossalAI/issues/3172
  label: unknown
  found: A rank was killed while it held much memory.
  verdict: program
  pods:
    - exit: 1
      torchrun: -9
      log: |
        [3/1000] host memory 44 GB

- report: https://github.com/microsoft/Cream/issues/4
  label: program
  found: Some parameters took no part in the loss.
  verdict: program
  first: 0
  pods:
    - exit: 1
      torchrun: 1
      log: |
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            out = model(x)
        RuntimeError: Expected to have finished reduction in the prior iteration before starting a new one.
    - exit: 1
      torchrun: 1
      log: |
        ~ 1
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            out = model(x)
        RuntimeError: Expected to have finished reduction in the prior iteration before starting a new one.

- report: https://github.com/pytorch/pytorch/issues/43259
  label: program
  found: An output took no part in the loss.
  verdict: program
  pods:
    - exit: 1
      torchrun: 1
      log: |
        [rank5]: Traceback (most recent call last):
        [rank5]:   File "/work/train.py", line 88, in main
        [rank5]:     loss.backward()
        [rank5]: RuntimeError: Expected to mark a variable ready only once.

- report: https://github.com/tensorflow/tensorflow/issues/4735
  label: program
  found: The GPU's memory ran out after many steps.
  verdict: program
  certain: true
  pods:
    - exit: 1
      log: |
        W op_kernel.cc:968] Resource exhausted: OOM when allocating tensor with shape[256,832,7,7]

- report: https://github.com/thulab/DeepHash/issues/17
  label: program
  found: The batch was too large.
  verdict: program
  certain: true
  pods:
    - exit: 1
      log: |
        ResourceExhaustedError (see above for traceback): OOM when allocating tensor with shape[4096]
        Hint: add report_tensor_allocations_upon_oom to RunOptions

- report: https://github.com/pytorch/pytorch/issues/138002
  label: program
  found: A convolution needed more memory than the AMD GPU had.
  verdict: program
  certain: true
  pods:
    - exit: 1
      log: |
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            y = conv(x)
        torch.OutOfMemoryError: HIP out of memory. Tried to allocate 9.00 GiB.

- report: https://github.com/pytorch/pytorch/issues/134208
  label: unknown
  found: An invalid pointer on ROCm.
  verdict: program
  pods:
    - exit: 134
      log: |
        terminate called after throwing an instance of 'c10::Error'
          what():  invalid device pointer: 0x4c4000
        frame #0: c10::Error::Error(c10::SourceLocation, std::string) + 0x57 (0x7f11ecc04617 in /opt/torch/lib/libc10.so)

- report: https://github.com/facebookresearch/Detectron/issues/897
  label: program
  found: It asked for a GPU that does not exist.
  verdict: program
  pods:
    - exit: 1
      log: |
        Traceback (most recent call last):
          File "/work/train.py", line 88, in main
            net.run()
        RuntimeError: CUDA error: invalid device ordinal
        frame #0: c10::Error::Error(c10::SourceLocation, std::string) + 0x57 (0x7f11ecc04617 in /opt/torch/lib/libc10.so)
