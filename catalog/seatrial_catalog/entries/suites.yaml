# Tests of one node come first: a node that fails them is kept out of the groups that follow.
schemaVersion: 1
name: quick
description: Before a job, or daily
categories:
  - {category: diagnostics/node-health, gpuOnly: true}
  - category: compute/gemm
  - {category: communication/nccl-loopback-nvswitch, needs: nvlink}
  - category: communication/nccl-all-reduce
  - category: communication/nccl-multi-node-nvlink
    needs: multi-node-nvlink
    options: {testScale: intra-rack}
---
schemaVersion: 1
name: return-to-service
description: After a repair or a reboot
categories:
  - {category: diagnostics/node-health, gpuOnly: true}
  - {category: diagnostics/dcgm-level2, gpuOnly: true}
  - category: compute/gemm
  - category: compute/memory-bandwidth
  - category: compute/memory-test
  - {category: communication/nvlink-pairs, needs: nvlink}
  - {category: communication/nccl-loopback-nvswitch, needs: nvlink}
  - category: communication/nccl-all-reduce
    options: {repeatCount: 2}
  - category: communication/nccl-multi-node-nvlink
    needs: multi-node-nvlink
    options: {testScale: intra-rack}
  - category: communication/nccl-multi-node-nvlink
    needs: multi-node-nvlink
    options: {testScale: full-scale}
  - category: communication/nccl-alltoall
---
schemaVersion: 1
name: acceptance
description: For new hardware, with a burn-in
categories:
  - {category: diagnostics/node-health, gpuOnly: true}
  - {category: diagnostics/dcgm-level3, gpuOnly: true}
  - category: compute/gemm
  - category: compute/memory-bandwidth
  - category: compute/memory-test
  - {category: communication/nvlink-pairs, needs: nvlink}
  - {category: communication/nccl-loopback-nvswitch, needs: nvlink}
  - category: communication/nccl-all-reduce
    options: {repeatCount: 2}
  - category: communication/nccl-multi-node-nvlink
    needs: multi-node-nvlink
    options: {testScale: intra-rack}
  - category: communication/nccl-multi-node-nvlink
    needs: multi-node-nvlink
    options: {testScale: full-scale}
  - category: communication/nccl-all-gather
  - category: communication/nccl-alltoall
  - category: training/transformer
  - category: stress/burn-in
