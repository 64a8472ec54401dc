# What the kernel log's other lines mean for a node, after each driver's source. xids.yaml has Xids.
#
# A line is tried against each group that has a marker in it, and the first rule that matches
# decides. A line that matches no rule is noise.
#
#   device    what the line's PCI address names. A group without one is about the whole node
#   status    pass, warn, unknown or fail. A pass is listed only once it has been `repeated`
#   repeated  the status once one device has logged this many such lines
#   remedy    none (the default), gpu-reset or reboot
#   ends      the codes that this line shows to be over. They remain as warnings
#   forgiven  how often that can be so in one boot, if there is a limit
#   starts    `gpus` or `ports`: their links now train, as after a boot
- markers: [amdgpu]
  device: GPU
  rules:
    - code: AmdGpuFault
      match: >-
        (?<!\b0 )(?<!\b0 new )uncorrectable hardware error|ERREVENT_ATHUB|poison is consumed|
        ring \S+ timeout|GPU (?:mode\d |BACO )?reset\b|GPU [Hh]ang|device lost from bus|
        poison consumption|unrecoverable state|[Qq]ueue preemption (?:time ?out|failed)|
        bad pages \d+ reache[sd] threshold|
        Fatal error during GPU init|probe (?:of|with driver) \S+ failed|MES failed to respond|
        SMU: I'm not done|exceed(?:s|ed)? (?:bad page )?threshold|GPU over temperature|
        due to GPU \w+ CTF|SMU: response:0xFFFFFFFF
      status: fail
      remedy: reboot
      reading: An AMD GPU logged a fault
    - code: AmdGpuNotJudged
      match: >-
        (?i)(?<!\b0 )(?<!\b0 new )(?<!correctable hardware )error|failed|\bfault\b|timed?[ -]?out|
        unsuccessful|\bh[au]ng\b|poison|bad page|unable to|\blost\b|
        [1-9]\d* (?:new )?correctable hardware error
      status: unknown
      reading: An AMD GPU logged an error, which Seatrial cannot judge

# Before the drivers, since the PCI core logs under the name of the device's driver.
- markers: ["AER: ", PCIe Bus Error, DPC, pciehp, mlx5_pci_err_detected]
  device: PCIe
  rules:
    - code: PcieFatalError
      match: >-
        Uncorrect(?:ed|able) \(Fatal\)|AER: (?:can't recover|[Dd]evice recovery failed)|
        DPC:? (?:containment event|unmasked uncorrectable|ERR_FATAL)|
        mlx5_pci_err_detected.*\(frozen\)|mlx5_pci_err_detected.*state = [23]\b
      status: fail
      remedy: reboot
      reading: A fatal PCIe error cut the device off
      advice: If it recurs, reseat the device and its riser.
    - code: PcieUncorrectedErrors
      # Only the second form is logged where firmware handles the error.
      match: Uncorrect(?:ed|able) \(Non-Fatal\)|aer_uncor_severity
      status: warn
      repeated: {lines: 5, status: fail}
      reading: Its PCIe link had uncorrected errors
      advice: Reseat the device and its riser.
    # It may be a disk that was pulled. A GPU or a NIC that has gone shows in its own probe.
    - code: PcieSlotDown
      match: 'pciehp: Slot\(\S+\): (?:Link Down|Card not present|Power fault)'
      status: warn
      reading: The slot lost its link, its card or its power
    # Firmware or a rate limit may leave only the root port's notice of another device's error.
    - code: PcieCorrectedErrors
      match: severity=Correct(?:ed|able)|Correct(?:ed|able) error (?:message )?received
      status: pass
      repeated: {lines: 3, status: warn}
      reading: Its PCIe link keeps correcting errors
      advice: If they go on, reseat the device and its riser.

- markers: [mlx5_core]
  device: NIC
  rules:
    - code: NicDriverLoaded
      match: "firmware version: "
      status: pass
      ends: [NicProbeFailed, NicFirmwareFailed, NicCommandTimeout]
      starts: ports
    - code: NicRecovered
      match: health recovery succeeded
      status: pass
      ends: [NicFirmwareFailed, NicCommandTimeout]
      starts: ports
    # Sensors 3 and 4 say that someone disabled or reset the card, as a firmware update does.
    - code: NicReset
      match: Fatal error [34] detected|PCI Sync FW Update Reset
      status: pass
      starts: ports
    - code: NicFirmwareFailed
      match: >-
        health compromised|Fatal error \d+ detected|PCI slot is unavailable|
        health recovery (?:failed|flow aborted)|Health issue observed, .*severity\([012]\)|
        (?:synd 0x\w+:|Health issue observed,) (?:irisc not responding|unrecoverable hardware|
        HW fatal|firmware CRC|ICM fetch PCI)|Firmware over \d+ MS in \S+ state, aborting|
        NIC IFC still \d+ after
      status: fail
      forgiven: 2
      remedy: reboot
      reading: The NIC's firmware has stopped working
      advice: If it recurs, update the firmware or replace the card.
    - code: NicOverheated
      match: High temperature on sensors|(?:synd 0x\w+:|Health issue observed,) High temperature
      status: warn
      reading: The NIC is too hot
      advice: Check its cooling.
    - code: NicFirmwareError
      match: Health issue observed, .*severity\([34]\)|\bsynd 0x[1-9a-f]\w*:\s
      status: warn
      reading: The NIC's firmware reported an error
      advice: If it recurs, update the firmware.
    - code: NicCommandTimeout
      match: >-
        timeout\. Will cause a leak of a command resource|No done completion|
        failed to allocate command entry
      status: fail
      forgiven: 2
      remedy: reboot
      reading: The NIC's firmware did not answer a command
    - code: NicTransmitTimeout
      match: TX timeout detected|transmit queue \d+ timed out
      status: warn
      # The driver recovers queues that merely missed an interrupt. Each time gives both lines.
      repeated: {lines: 3, status: fail}
      remedy: reboot
      reading: The NIC's transmit queues time out
    - code: NicQueueStalled
      match: TX timeout on queue
      status: warn
      reading: One of the NIC's transmit queues stalled
    - code: NicTransmitTimeout
      match: mlx5e_safe_reopen_channels failed|Failed recovering from a tx_timeout
      status: fail
      remedy: reboot
      reading: The NIC's transmit queues time out, and the driver cannot recover them
    # Whether the link survived it is for the port's own state to say, since it may be a spare.
    - code: NicModuleError
      match: 'Port module event\[error\]: module \d+, [^,]*, (?P<detail>[\w /-]+)'
      status: warn
      reading: The transceiver reported an error
      advice: Check the transceiver, its cable and its cooling.
    # The host ran out of memory or interrupts, as it may with many virtual functions.
    - code: NicLacksResources
      match: probe (?:of|with driver) \S+ failed with error -(?:12|28)\b
      status: warn
      reading: The host lacked the memory or interrupts to start one of the NIC's functions
    - code: NicProbeFailed
      match: >-
        probe (?:of|with driver) \S+ failed with error (?!-517)|
        Unable to change power state from \S+ to D0, device inaccessible
      status: fail
      remedy: reboot
      reading: The driver could not start the NIC

- markers: ["efa ", "efa: ", efa_]
  device: NIC
  rules:
    - code: NicCommandTimeout
      match: >-
        Wait for completion \(polling\) timeout|didn't send any completion for admin cmd|
        didn't receive any MSI-X interrupt|Admin queue is closed|Reading register timed out
      status: fail
      remedy: reboot
      reading: The EFA device did not answer a command
    - code: NicProbeFailed
      match: >-
        \befa\b.*(?:probe (?:of|with driver) \S+ failed with error (?!-517)|Device isn't ready|
        Reset indication didn't turn)
      status: fail
      remedy: reboot
      reading: The driver could not start the EFA device

- markers: [nvidia-nvswitch]
  device: NVSwitch
  rules:
    - code: NvswitchProbeFailed
      match: probe (?:of|with driver) \S+ failed|Failed to initialize device
      status: fail
      remedy: reboot
      reading: The driver could not start the NVSwitch

- markers: [NVRM, "nvidia: ", "nvidia ", nvidia-nvlink, nvidia-uvm]
  device: GPU
  rules:
    # The first line of each attempt to load the driver.
    - code: GpuDriverLoading
      match: Nvlink Core is being initialized
      status: pass
      ends: [GpuProbeFailed, GpuInitFailed, NvswitchProbeFailed]
      starts: gpus
    - code: GpuDriverLoaded
      match: "NVRM: loading NVIDIA"
      status: pass
      starts: gpus
    - code: GpuLost
      match: fallen\s+off\s+the\s+bus|GPU lost from the bus|\[NV_ERR_GPU_IS_LOST\]
      status: fail
      remedy: reboot
      reading: The GPU has fallen off the bus
      advice: If it recurs, check its seating, power and cooling.
    - code: GpuInitFailed
      match: >-
        RmInitAdapter failed|rm_init_adapter failed|Cannot initialize GSP firmware|
        unexpected WPR2 already up
      status: fail
      remedy: reboot
      reading: The driver could not initialise the GPU (RmInitAdapter failed)
    - code: GpuProbeFailed
      match: >-
        probe (?:of|with driver) \S+ failed with error (?!-517)|NVIDIA probe routine failed|
        BAR\d is 0M @|Unable to change power state from \S+ to D0, device inaccessible
      status: fail
      remedy: reboot
      reading: The driver could not start the GPU
      advice: If it recurs, check its seating, and the firmware's settings for large PCI regions.
    - code: GpuHeldByOtherDriver
      match: NVIDIA probe routine was not called
      status: warn
      reading: Another driver, such as nouveau or vfio-pci, held a GPU
    - code: GpuUnderpowered
      match: does not have the necessary power cables
      status: fail
      reading: The GPU lacks power
      advice: Check its power cables.
    - code: NvlinkDiscoveryFailed
      match: Failed to update Rx Detect Link mask|postRxDetLinkMask failed
      status: warn
      # One attempt logs two lines, and may have met a peer that was being reset.
      repeated: {lines: 4, status: fail}
      remedy: reboot
      reading: The driver cannot find the far ends of the GPU's NVLinks
    - code: GpuDriverFailed
      match: >-
        uvm encountered global fatal error|Timeout .*waiting for RPC response from GPU\d* GSP|
        Attempting to remove .*with non-zero usage count
      status: fail
      remedy: reboot
      reading: The driver has stopped working
    # An Xid comes with these where the GPU is at fault, and names it.
    - code: GpuUnresponsive
      match: >-
        GSP RM heartbeat timed out|rpcRecvPoll timedout|GPU is probably locked|
        \[NV_ERR_RESET_REQUIRED\]
      status: warn
      reading: The GPU did not answer its driver in time

- markers: [Hardware Error, "mce: ", "EDAC ", Memory failure, "MCE: Killing", achine check]
  rules:
    - code: MemoryUncorrected
      match: >-
        EDAC .*?: [1-9]\d* UE\b|EDAC \S+ UE\b|Uncorrected hardware memory error|
        Memory failure: 0x\w+: (?:recovery action|Killing|Sending SIGBUS|forcibly|already hardware)|
        due to hardware memory corruption|
        \}\[Hardware Error\]:\s+error_type: \d+, (?:multi-bit ECC|scrub uncorrected)
      status: fail
      reading: The host's memory had an uncorrected error
      advice: Find the DIMM in the BMC's event log, and replace it.
    # A bank's status has 16 digits, and the first holds the bit for an uncorrected error. Records
    # that firmware kept from an earlier boot have no number in braces before them.
    - code: MachineCheck
      match: >-
        Fatal (?:local )?[Mm]achine check|Machine Check Exception|Machine Check: \w+ Bank \d+: [abef][0-9a-f]{15}\b|
        Machine check: (?:Processor context|Data load)|\}\[Hardware Error\]: event severity: fatal|
        \[Hardware Error\]: (?:Uncorrected, software|System Fatal error)
      status: fail
      reading: The CPU reported an uncorrected hardware error
      advice: Read the BMC's event log.
    - code: HardwareErrorLogged
      match: 'event severity: (?:fatal|recoverable)|Deferred error'
      status: warn
      reading: The firmware logged a hardware error
      advice: Read the BMC's event log.
    - code: HardwareErrorsCorrected
      match: >-
        Machine check events logged|Machine Check: \w+ Bank|event severity: corrected|
        Corrected error, no action required|EDAC .*?: [1-9]\d* CE\b|EDAC \S+ CE\b
      status: pass
      repeated: {lines: 3, status: warn}
      reading: The host keeps correcting errors in its hardware
      advice: Read the BMC's event log.
