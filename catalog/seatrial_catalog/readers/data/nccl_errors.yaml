# NCCL's and nccl-tests' error lines. The first rule whose `text` is on a line, and whose `when`
# pattern matches too, reads it. A message may use {host}, {peer} and {line}.
#
#   names_nic    the line's local HCA, or its port, becomes the finding's entity
#   aftermath    listed only when the log shows no other failure
#   local        it arises on the host that prints it, and no other host can have caused it
#   setup        it comes of software or settings, so a trial that logs it is a set-up error
#   launch       the job was started wrongly, which is no evidence against any GPU or host
#   echo         any rank may print it when another stops, so a launch mistake accounts for it
- code: LaunchMistake
  text: invalid device ordinal
  when: Test (?:CUDA|HIP) failure|NCCL WARN
  status: unknown
  launch: true
  message: &too-many-ranks >-
    {host} was asked for more GPUs than it can see, which is a launch mistake. The ranks on each
    host, times -t and -g, must not exceed its GPUs: with one rank for each GPU, use -g 1. If the
    numbers are right, check CUDA_VISIBLE_DEVICES and count the GPUs with nvidia-smi -L.
- code: LaunchMistake
  text: Invalid number of GPUs
  when: \d+ requested but only \d+
  status: unknown
  launch: true
  message: *too-many-ranks
- code: LaunchMistake
  text: Duplicate GPU detected
  when: NCCL WARN
  status: unknown
  launch: true
  message: >-
    {host} found two ranks on one GPU, which is a launch mistake. Start one rank for each GPU, and
    let each see all of its host's GPUs.
- code: LaunchMistake
  text: Test CUDA failure
  when: >-
    failure .{0,200}'(?:no kernel image|invalid device function|CUDA driver
    version is insufficient|the provided PTX was compiled|named symbol not found)
  status: unknown
  launch: true
  message: >-
    {host} ran a program that was built for another GPU model or a newer CUDA, which is a launch
    mistake. Use a build that suits this host: {line}
- code: LaunchMistake
  text: Test CUDA failure
  when: failure .{0,200}'(?:out of memory|[^']{0,40}busy or unavailable)
  status: unknown
  launch: true
  message: >-
    {host} found a GPU busy or out of memory, which is usually a launch mistake. Check that no other job or rank
    holds it, or lower -e: {line}
- code: LaunchMistake
  text: "'invalid usage"
  when: Test NCCL failure
  status: unknown
  launch: true
  message: >-
    NCCL refused the way that it was started on {host}, which is a launch mistake, such as two ranks
    on one GPU or a wrong NCCL variable. Run again with NCCL_DEBUG=WARN.
- code: LaunchMistake
  text: "_perf: error while loading shared libraries"
  status: unknown
  launch: true
  message: >-
    nccl-tests could not start, which is a launch mistake. Pass LD_LIBRARY_PATH to every rank:
    {line}
- code: RdmaRetriesExceeded
  text: Got completion
  when: IBV_WC_RETRY_EXC_ERR|(?:status=|with error )12\b
  status: fail
  names_nic: true
  message: >-
    {host} ran out of retries talking to {peer} (IBV_WC_RETRY_EXC_ERR). The local NIC, the peer or
    the path between them is at fault; retest each end with another partner.
- code: RdmaFlushed
  text: Got completion
  when: IBV_WC_WR_FLUSH_ERR|(?:status=|with error )5\b
  status: fail
  aftermath: true
  message: >-
    {host} had its requests to {peer} flushed after an earlier error. Look for the first error in
    the other ranks' logs.
- code: RdmaCompletionError
  text: Got completion
  when: status=|with error
  status: fail
  names_nic: true
  message: "{host} had an RDMA request to {peer} fail: {line}"
# A queue also fails when its peer sends it a request that is not valid.
- code: QueueFatalEvent
  text: async fatal event on
  status: fail
  names_nic: true
  message: "{host} had an RDMA queue fail, which its peer may have caused: {line}"
- code: NicFatalEvent
  text: async fatal event
  status: fail
  local: true
  names_nic: true
  message: "{host} had a fatal event on its own port: {line}"
- code: NicEvent
  text: async e
  when: Got (?:non-fatal )?async (?:error )?event
  status: warn
  names_nic: true
  message: "{host} had an event on its own port: {line}"
- code: QueuePairTimeout
  text: ibv_modify_qp failed
  when: (?:with|errno) 110\b|timed out
  status: fail
  names_nic: true
  message: >-
    {host} timed out connecting a queue pair. If the rails are not joined, set NCCL_CROSS_NIC=0;
    otherwise check the route between the NICs.
- code: QueuePairRejected
  text: ibv_modify_qp failed
  when: (?:with|errno) 22\b|Invalid argument
  status: fail
  local: true
  names_nic: true
  message: "{host} could not set up a queue pair. Check the GID index (NCCL_IB_GID_INDEX)."
- code: QueuePairFailed
  text: ibv_modify_qp failed
  status: fail
  names_nic: true
  message: "{host} could not set up a queue pair: {line}"
- code: PeerClosed
  text: Connection closed by remote peer
  status: fail
  echo: true
  message: "{host} lost its connection to {peer}, which probably died first. Read that one's log."
- code: ConnectFailed
  text: onnect to
  when: '[Cc]onnect to \S{1,100}<\d+> (?:returned|failed)'
  echo: true
  status: fail
  message: "{host} could not connect to {peer}. Check NCCL_SOCKET_IFNAME and the firewall."
- code: NoSocketInterface
  text: no socket interface found
  status: fail
  local: true
  setup: true
  message: "{host} found no network interface for NCCL to start on. Check NCCL_SOCKET_IFNAME."
- code: LinkLayersDiffer
  text: Try selecting NICs of only one link type
  status: fail
  setup: true
  message: >-
    {host} tried to connect an InfiniBand port to an Ethernet one. Set NCCL_IB_HCA to the fabric's
    ports.
- code: NoNetworkPlugin
  text: Failed to initialize any NET plugin
  status: fail
  local: true
  setup: true
  message: >-
    {host} cannot start the network that NCCL_NET names. Check its RDMA devices, libraries and
    network plugin.
- code: MemlockTooLow
  text: Cannot allocate memory
  when: ibv_(?:reg_mr|create_cq)\w* failed
  status: fail
  local: true
  setup: true
  message: "{host} could not pin memory for RDMA. Raise its memlock limit, or add IPC_LOCK."
- code: NvlsBindFailed
  text: Failed to bind NVLink SHARP
  status: fail
  local: true
  message: "{host} could not bind NVLS multicast memory. Check Fabric Manager and the NVSwitches."
- code: MnnvlNotWorking
  text: is available but not
  when: MNNVL
  status: fail
  local: true
  message: "{host} has multi-node NVLink but cannot use it. Check the IMEX daemon and channels."
- code: SharedMemoryTooSmall
  text: failed to extend /dev/shm
  status: fail
  local: true
  setup: true
  message: &no-shared-memory "{host} ran out of shared memory. Give the job a larger /dev/shm."
- code: SharedMemoryTooSmall
  text: Error while creating shared memory segment
  status: fail
  local: true
  setup: true
  message: *no-shared-memory
- code: OfiRequestFailed
  text: completed with error
  when: NET/OFI|NCCL WARN|Request 0x
  status: fail
  message: >-
    {host} had a libfabric request fail. Check the EFA path and that the security group allows all
    traffic to itself: {line}
- code: CudaFailure
  text: Test CUDA failure
  status: fail
  local: true
  message: "{host} had a CUDA error, which points to its own GPU or driver: {line}"
- code: CudaFailure
  text: Test HIP failure
  status: fail
  local: true
  message: "{host} had a HIP error, which points to its own GPU or driver: {line}"
- code: NcclFailure
  text: Test NCCL failure
  echo: true
  status: fail
  message: "{host} reported an error, which another host may have caused: {line}"
- code: TestTimeout
  text: Test timeout
  when: Test timeout \(\d+s\)
  status: fail
  message: "{host} gave up waiting, which any rank can have caused: {line}"
- code: NcclWarning
  text: NCCL WARN
  status: warn
  message: "{host} logged: {line}"
