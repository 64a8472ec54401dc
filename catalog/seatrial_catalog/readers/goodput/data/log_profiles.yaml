schemaVersion: 1
name: megatron-lm
aliases: [megatron, megatron-training, megatron-bridge, megatron-deepspeed]
description: Megatron-LM and its forks
warmupSteps: 10
dialects:
  megatron-deepspeed: '\[logging\.py:\d+:log_dist\]|DeepSpeed info: version'
  megatron-bridge: 'Step Time : [\d.]+s'
patterns:
  start:
    - 'using world size: \d+'
    - '\[before the start of training step\]'
  restore: '(?i)loaded checkpoint from .* at iteration +(?P<step>\d+)'
  step: 'iteration +(?P<step>\d+)/ *\d+ \| +(?:consumed|elapsed)'
  stepFields:
    - 'elapsed time per iteration \(ms\): *(?P<milliseconds>[\d.]+)'
    - 'lm[ _]loss: *(?P<loss>[^ |]+)'
    - '(?:\(TFLOP/s/GPU\)|TFLOPs): *(?P<tflops>[\d.]+)'
    - '(?:\(tokens/s/GPU\)|tokens per gpu per second \(tgs\)): *(?P<tokensPerSecond>[\d.]+)'
    - 'grad[ _]norm: *(?P<gradNorm>[^ |]+)'
    - 'loss scale: *(?P<lossScale>[\d.]+)'
    - 'skipped iterations: *(?P<skipped>\d+)(?: *\| *number of nan iterations: *(?P<nanSteps>\d+))?'
    - 'global batch size: *(?P<batchSize>\d+)'
    - '(?:actual|curriculum) seqlen: *(?P<sequenceLength>\d+)'
  evaluation: 'validation loss at '
  diverged:
    - 'Error: .*iteration (?P<step>\d+): Unexpected result -?(?:nan|inf)'
    - 'Error: .*found (?:NaN|Inf) in '
  beforeStep: 'GPU utilization: *(?P<tflops>[\d.]+) ?(?:MODEL_)?TFLOP/s/GPU'
  checkpointStart: 'saving checkpoint at iteration +(?P<step>\d+)'
  checkpointHandedOff: 'scheduled an async checkpoint save at iteration +(?P<step>\d+)'
  checkpointDone: 'successfully saved checkpoint (?:at|from) iteration +(?P<step>\d+)'
  checkpointTimer:
    - 'save-checkpoint: (?P<milliseconds>[\d.]+)'
    - 'save-checkpoint \.*: \([\d.]+, (?P<milliseconds>[\d.]+)\)'
  exited: '\[(?:after training is done|exiting program (?:after|at) [^\]]*)\]'
---
schemaVersion: 1
name: nemo
aliases: [nemo2]
description: NeMo 2
warmupSteps: 5
patterns:
  start: 'Experiments will be logged at|Initializing distributed: GLOBAL_RANK'
  # `iteration` starts again with each epoch.
  step: 'Training epoch \d+, iteration \d+/.*global_step: (?P<step>\d+)'
  stepFields:
    - 'train_step_timing in s: (?P<seconds>[\d.e+-]+)'
    - 'reduced_train_loss: (?P<loss>[^ |]+)'
    - '(?i)tflops_per_gpu: (?P<tflops>[\d.e+]+)'
    - 'grad_norm: (?P<gradNorm>[^ |]+)'
    - 'global_batch_size: (?P<batchSize>\d+)'
  evaluation: 'Validation: iteration \d+/'
  checkpointStart: 'Scheduled async checkpoint save for'
  checkpointHandedOff: 'Scheduled async checkpoint save for'
  checkpointDone: 'Async checkpoint save for step (?P<step>\d+) .*finalized successfully'
  exited: 'Trainer\.fit` stopped: '
---
schemaVersion: 1
name: torchtitan
description: torchtitan
warmupSteps: 10
patterns:
  start: 'INFO - Starting job: '
  restore: 'Loading the checkpoint (?:at step |from \S*step-)(?P<step>\d+)'
  step: 'step: +(?P<step>\d+) +loss: +(?P<loss>\S+) .*memory: '
  stepFields:
    - '[tw]ps: (?P<tokensPerSecond>[\d,]+)'
    - 'tflops: (?P<tflops>[\d,.]+)'
    - 'mfu: (?P<mfu>[\d.]+)%'
    - 'grad_norm: +(?P<gradNorm>\S+)'
  evaluation: 'validate step: +\d+'
  diverged: 'Error: Loss is not finite(?:.* at step (?P<step>\d+))?'
  checkpointStart: '(?:Saving|Staging) the checkpoint|Saving a (?:full|model (?:weights )?only) checkpoint'
  checkpointDone: 'Finished (?:saving|staging) the checkpoint.*in (?P<seconds>[\d.]+) seconds'
  exited: 'INFO - Training completed'
---
schemaVersion: 1
name: hf-trainer
aliases: [huggingface, transformers]
description: Hugging Face's Trainer, and the trainers that are built on it
skipsSilently: true
patterns:
  start: '\*{5} Running training \*{5}'
  restore: 'Continuing training from global step (?P<step>\d+)'
  report: '(?P<values>\{(?:[^{}]*, )?''loss'': [^{}]*''(?:epoch|learning_rate)'': [^{}]*)'
  progress: '\d%\|[^|]*\| *(?P<step>\d+)/(?P<total>\d+) \[(?P<elapsed>[\d:]+)<[^,\]]*, *(?:(?P<seconds>[\d.]+)s/it|(?P<perSecond>[\d.]+)it/s|\?it/s)'
  # Transformers 5 prints numbers in quotes, and DeepSpeed may give a tensor.
  stepFields:
    - '''loss'': ''?(?P<loss>[\w.+-]+)'
    - '''grad_norm'': (?:''|tensor\()?(?P<gradNorm>[\w.+-]+)'
  evaluation: '\{''eval_\w+'': '
  checkpointStart: 'Saving model checkpoint to \S*checkpoint-(?P<step>\d+)'
  exited:
    - 'Training completed\. Do not forget to share your model'
    - '\{''train_runtime'': '
---
schemaVersion: 1
name: nanotron
description: nanotron
warmupSteps: 5
patterns:
  start: '\[(?:Start training|Before the start of training)\]'
  restore: '\[Start training\].* start_iteration_step: (?P<step>\d+)'
  step: 'iteration: (?P<step>\d+) / (?P<total>\d+) \| consumed_'
  stepFields:
    - 'time_per_iteration_ms: *(?P<milliseconds>[^ |]+)'
    - 'lm_loss: *(?P<loss>[^ |]+)'
    - 'grad_norm: *(?P<gradNorm>[^ |]+)'
    - 'model_tflops_per_gpu: *(?P<tflops>[^ |]+)'
    - 'tokens_per_sec_per_gpu: *(?P<tokensPerSecond>[^ |]+)'
    - 'global_batch_size: *(?P<batchSize>[^ |]+)'
  checkpointStart: '\]: Saving checkpoint at \S*/(?P<step>\d+)'
---
schemaVersion: 1
name: nccl-bandwidth
aliases: [nccl-loopback, nccl-tests]
description: The table that nccl-tests prints
measures: bandwidth
