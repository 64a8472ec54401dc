"""Megatron-LM's arguments for a model, on the GPUs that a trial has."""

import math

from seatrial_catalog.hardware.platforms.model import Platform
from seatrial_catalog.spec.job import CHECKPOINTS, Job, Pretraining
from seatrial_common.errors import InputError, listed

_ALWAYS = """
    --mock-data --tokenizer-type NullTokenizer --vocab-size 131072 --num-workers 1
    --no-create-attention-mask-in-dataloader
    --group-query-attention --kv-channels 128 --normalization RMSNorm --squared-relu
    --position-embedding-type rope --rotary-base 1000000 --disable-bias-linear
    --untie-embeddings-and-output-weights --attention-dropout 0 --hidden-dropout 0
    --init-method-std 0.014 --bf16 --lr 6e-4 --min-lr 6e-6 --lr-decay-style cosine
    --lr-decay-iters 1000000 --lr-warmup-iters 5 --adam-beta2 0.95 --weight-decay 0.1
    --use-distributed-optimizer --overlap-grad-reduce --overlap-param-gather --manual-gc
    --ckpt-format torch_dist --eval-iters 0 --eval-interval 1000000
    --log-interval 1 --log-throughput --distributed-timeout-minutes 60
""".split()
ENVIRONMENT = {
    # Megatron refuses tensor parallelism without the first, before Blackwell.
    "CUDA_DEVICE_MAX_CONNECTIONS": "1",
    "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
}
_VOCABULARY, _HEAD_SIZE = 131072, 128
"""As `_ALWAYS` gives them."""
_MEMORY_BYTES = {"a100": 85e9, "h100": 85e9, "h200": 150e9, "b200": 192e9, "gb200": 198e9}
_HEADROOM_BYTES = 9e9
"""For CUDA's context, NCCL's buffers, workspaces and the allocator's gaps."""


def least_gpus(model: Pretraining, architecture: str | None) -> int:
    """The model's own least size, doubled while the optimizer's shares would not fit."""
    tensor = model.tensor_parallel.get(architecture or "", 1)
    stated = max(model.min_gpus, tensor)
    if architecture in model.recompute_on or not (memory := _MEMORY_BYTES.get(architecture or "")):
        return stated
    sizes = (stated << doublings for doublings in range(4))
    fitting = (n for n in sizes if bytes_per_gpu(model, tensor, n) + _HEADROOM_BYTES <= memory)
    # Beyond that more GPUs hardly help, and whoever wrote the entry may know better.
    return next(fitting, stated)


def bytes_per_gpu(model: Pretraining, tensor: int, gpus: int) -> float:
    """An estimate, for one sequence at a time with its activations kept."""
    hidden, ffn = model.hidden_size, model.ffn_hidden_size
    queries, keys = model.attention_heads * _HEAD_SIZE, model.query_groups * _HEAD_SIZE
    parameters = 2 * hidden * (model.layers * (queries + keys + ffn) + _VOCABULARY)
    # Weights in bfloat16 and gradients in float32. Adam's three float32 copies are shared out.
    state = parameters * (2 + 4 + 12 * tensor / gpus)
    in_a_layer = 2 * (4 * hidden + 2 * (queries + keys + ffn))
    activations = model.sequence_length * (model.layers * in_a_layer + 8 * _VOCABULARY)
    return (state + activations) / tensor


def why_unfit(model: Pretraining, architecture: str | None, gpus: int) -> str | None:
    """Why the model cannot train on this many GPUs of this architecture, if it cannot."""
    if architecture not in model.tensor_parallel:
        return (
            f"the model has no parallelism for {architecture or 'nodes with no GPU'}, only for "
            f"{listed(model.tensor_parallel, most=12)}"
        )
    tensor = model.tensor_parallel[architecture]
    if gpus < (least := least_gpus(model, architecture)):
        return f"the model needs at least {least} {architecture} GPUs, and the group has {gpus}"
    if gpus % tensor:
        return f"the model needs a multiple of {tensor} {architecture} GPUs, not {gpus}"
    return None


def arguments(job: Job, platform: Platform, nodes: int, gpus_per_node: int) -> list[str]:
    if not (model := job.pretraining):
        return []
    architecture, gpus = platform.gpu_architecture, nodes * gpus_per_node
    if why := why_unfit(model, architecture, gpus):
        raise InputError(f"{why}.")
    assert architecture
    tensor = model.tensor_parallel[architecture]
    values = {
        "num-layers": model.layers,
        "hidden-size": model.hidden_size,
        "ffn-hidden-size": model.ffn_hidden_size,
        "num-attention-heads": model.attention_heads,
        "num-query-groups": model.query_groups,
        "seq-length": model.sequence_length,
        "max-position-embeddings": model.sequence_length,
        "tensor-model-parallel-size": tensor,
        "pipeline-model-parallel-size": 1,
        "micro-batch-size": 1,
        # Each GPU then has the same work in a group of any size, so groups can be compared.
        "global-batch-size": gpus,
        "train-iters": model.max_steps,
        "exit-duration-in-mins": math.ceil(model.exit_duration_mins),
    }
    words = [word for name, value in values.items() for word in (f"--{name}", str(value))]
    if tensor > 1:
        words.append("--sequence-parallel")
    if architecture in model.recompute_on:
        words += "--recompute-granularity full --recompute-method uniform".split()
        words += ["--recompute-num-layers", "1"]
    if job.checkpoint:
        # With nothing there to load, Megatron starts afresh.
        words += ["--save", CHECKPOINTS, "--load", CHECKPOINTS, "--async-save"]
        words += ["--save-interval", str(model.save_interval)]
        if model.save_retain_interval:
            words += ["--save-retain-interval", str(model.save_retain_interval)]
    return [*_ALWAYS, *words]
