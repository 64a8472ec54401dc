# The lines by which PyTorch, torchrun, NCCL, gloo, Slurm and Kubernetes report a failure. The
# first rule with a matching pattern reads a line. The patterns are RE2's, and are also valid in
# Python. `sign` is a value of jobs.model.Sign, or null for a line that only looks like a failure.
- sign: null
  patterns:
    - 'NCCL INFO .*(?:Got completion|onnect to|Connection closed|Cuda failure)'
    - 'elastic\.multiprocessing\.errors\.ChildFailedError'
    - 'subprocess\.CalledProcessError'
    - 'ProcessRaisedException'
    - '(?:Error: |NCCL WARN ).*\b[Rr]etrying\b'
- sign: GpuEccError
  patterns:
    - 'uncorrectable ECC error encountered'
    - 'cudaErrorECCUncorrectable|CUDA_ERROR_ECC_UNCORRECTABLE'
- sign: GpuOutOfMemory
  patterns:
    - '(?:CUDA|HIP) out of memory|(?:CUDA|HIP) error: out of memory|torch\.(?:cuda\.)?OutOfMemoryError'
    - 'Cuda failure (?:2 )?.out of memory|CUBLAS_STATUS_ALLOC_FAILED|Failed to CUDA (?:host )?c?alloc'
- sign: LaunchMistake
  patterns:
    - 'CUDA error: (?:invalid device ordinal|no kernel image is available)|Duplicate GPU detected'
    - 'CUDA driver version is insufficient|NVIDIA driver on your system is too old'
    - 'CUDA error: (?:all )?CUDA-capable device\S* \S+ busy or unavailable'
    - 'DistNetworkError: .*(?:EADDRINUSE|[Aa]ddress already in use)'
    - 'failed to extend /dev/shm/nccl|Error while creating shared memory segment /dev/shm/nccl'
- sign: ProgramError
  patterns:
    - 'CUDA error: (?:an illegal memory access|device-side assert|misaligned address|an illegal instruction|invalid (?:configuration )?argument)'
- sign: GpuError
  patterns:
    - 'uncorrectable NVLink error detected|Invalid access of peer GPU memory over nvlink'
    - '(?:CUDA error: |Cuda failure \d* ?.)(?:unspecified launch failure|unknown error|the launch timed out|system not yet initialized)'
    - 'RuntimeError: (?:CUDA unknown error|CUDA driver initialization failed|Unexpected error from cudaGetDeviceCount)'
- sign: HostOutOfMemory
  patterns:
    - 'Detected \d+ oom[-_]kill event|srun: error: \S+ tasks? [\d,-]+: Out Of Memory'
    - 'Reason: +OOMKilled|reason"?: "?OOMKilled'
    - 'DefaultCPUAllocator: (?:can.t allocate memory|not enough memory)|\bMemoryError(?::|$)'
- sign: NodeFailed
  patterns:
    - 'srun: error: Node failure on \S|CANCELLED AT \S+ DUE TO NODE FAILURE'
- sign: JobPreempted
  patterns:
    - 'CANCELLED AT \S+ DUE TO (?:PREEMPTION|JOB REQUEUE)'
    - 'Preempted by (?:pod |a pod |\S+ on node )|Preempted to accommodate|PreemptionByScheduler'
    - 'EvictionByEvictionAPI|Reason: +Evicted|Pod was terminated in response to imminent node shutdown'
- sign: JobTimeLimit
  patterns:
    - 'CANCELLED AT \S+ DUE TO TIME LIMIT|Job was active longer than specified deadline'
- sign: JobTerminated
  patterns:
    - '\*\*\* (?:JOB|STEP) \S+ ON \S+ CANCELLED AT \S+ (?:\*\*\*|DUE to SIGNAL)'
    - 'Received (?:Signals\.SIG(?:TERM|INT|HUP)|15|2|1) death signal|SignalException: Process \d+ got signal'
    - 'DataLoader worker .* killed by signal: Terminated'
- sign: NicError
  patterns:
    - 'NCCL WARN NET/IB.* async fatal event:'
    - 'NCCL WARN NET/IB.* Got (?:non-fatal )?async (?:error )?event ?: port error'
- sign: PeerLost
  patterns:
    - 'Got completion .*(?:IBV_WC_WR_FLUSH_ERR|(?:status=|with error )5\b)'
    - 'Connection closed by remote peer'
- sign: RdmaError
  patterns:
    - 'Got completion (?:from peer|with error)'
    - 'NCCL WARN NET/IB.* async fatal event on (?:QP|CQ)'
    - 'NET/OFI Request \S+ completed with error'
- sign: CollectiveMismatch
  patterns:
    - 'Detected mismatch between collectives on ranks|op\.preamble\.length <= op\.nbytes'
- sign: CollectiveTimeout
  patterns:
    - 'Watchdog caught collective operation timeout|Timed out waiting \d+ms for (?:recv|send) operation'
    - 'dump signal due to a collective timeout from this local rank'
    - 'failed to pass monitoredBarrier|Application timeout caused pair closure'
    - 'is setting up NCCL communicator and retrieving ncclUniqueId|Error: .*(?:wait timeout after \d+ms|Socket Timeout)'
- sign: WatchdogStuck
  patterns:
    - 'watchdog got stuck for \d+ seconds|Heartbeat monitor timed out'
- sign: PeerLost
  patterns:
    - 'Connection closed by peer \[|(?:Read error|writev?) \[[^\]]+\]:\d+: (?:Connection reset|Broken pipe)'
    - 'ncclRemoteError|remote process exited or there was a network error'
    - '(?:DistNetworkError|DistStoreError): (?:Connection reset|Broken pipe|[Ff]ailed to recv)|RendezvousConnectionError: |RendezvousClosedError'
- sign: NoConnection
  patterns:
    - 'DistNetworkError: |DistStoreError: |RendezvousTimeoutError|Gloo connectFullMesh failed'
    - 'NCCL WARN .*[Cc]onnect to \S+ (?:returned|failed)'
- sign: CollectiveError
  patterns:
    - 'DistBackendError: |NCCL error in: |Error: NCCL Error \d|NCCL communicator was aborted|nccl(?:System|Internal|UnhandledCuda)Error: '
- sign: NotFinite
  patterns:
    - '[Ff]ound (?:NaN|Inf) in local|Unexpected result (?:nan|-?inf)\b|Current loss scale already at minimum'
    - 'Error: .*(?:[Ll]oss is (?:[Nn]a[Nn]|inf|not finite)|NaN loss|is non-finite|returned nan values|Minimum loss scale reached)'
- sign: RankKilled
  patterns:
    - 'srun: error: \S+ tasks? [\d,-]+: Killed|exited on signal 9\b|DataLoader worker .* killed by signal: Killed'
- sign: RankCrashed
  patterns:
    - 'srun: error: \S+ tasks? [\d,-]+: (?:Segmentation fault|Bus error)|exited on signal (?:7|11)\b'
    - 'Fatal Python error: (?:Segmentation fault|Bus error)'
- sign: PythonException
  patterns:
    - '(?:^|[\]:] ?|\dZ )(?:[a-z_]\w*\.)*[A-Z]\w*(?:Error|Exception)(?:: |$)'
