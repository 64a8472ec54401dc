# The shapes, parallelism and least sizes are those of NVIDIA's Cluster Readiness Engine. It gives
# none for h200, b200 and b300, which have more memory than h100 and take its general values.
schemaVersion: 1
name: training/nemotron5-8b
description: Megatron-LM pretraining of 8B, as a Job
scope: group
minGoodput: 0.95
gpu:
  timeout: 24h
  workload:
    job:
      # It holds Megatron-LM's source, so nothing is cloned.
      image: nvcr.io/nvidia/nemo:25.09.00
      framework:
        torch:
          script: /opt/megatron-lm/pretrain_gpt.py
      goodputMeasurement: {logProfileRef: megatron-lm, sampleInterval: 10s}
      pretraining:
        layers: 32
        hiddenSize: 4096
        ffnHiddenSize: 21504
        attentionHeads: 32
        queryGroups: 8
        sequenceLength: 8192
        minGpus: 4
        tensorParallel:
          {a100: 8, h100: 2, h200: 1, b200: 1, b300: 1, gb200: 1, gb300: 1,
           l40: 4, l40s: 4, rtxpro6000: 4}
        recomputeOn: [l40, l40s]
---
schemaVersion: 1
name: training/nemotron5-56b
description: Megatron-LM pretraining of 56B, as a Job
scope: group
minGoodput: 0.95
gpu:
  timeout: 24h
  workload:
    job:
      image: nvcr.io/nvidia/nemo:25.09.00
      framework:
        torch:
          script: /opt/megatron-lm/pretrain_gpt.py
      goodputMeasurement: {logProfileRef: megatron-lm, sampleInterval: 10s}
      pretraining:
        layers: 79
        hiddenSize: 8192
        ffnHiddenSize: 32768
        attentionHeads: 64
        queryGroups: 8
        sequenceLength: 8192
        # On a100, h100 and h200 it is doubled, since by our estimate 32 leave no memory spare.
        minGpus: 32
        tensorParallel: {a100: 8, h100: 8, h200: 4, b200: 4, b300: 4, gb200: 4, gb300: 4}
