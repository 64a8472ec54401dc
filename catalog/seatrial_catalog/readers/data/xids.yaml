# What each Xid means for a node's readiness, after NVIDIA's Xid catalog.
#
#   status    pass, warn or fail
#   repeated  the status once the same GPU has logged it twice
#   remedy    none (the default), gpu-reset, reboot or replace
#
# A line that states its own severity (144 to 150) or action (154) overrides its class.
classes:
  # Application error
  - status: pass
    advice: Suspect the GPU only if different jobs hit it.
    xids:
      13: graphics engine exception
      31: memory page fault
      43: the GPU stopped a faulting process
  # Application restart
  - status: pass
    repeated: warn
    advice: Restart the application; run diagnostics if it recurs.
    xids:
      8: the GPU stopped processing
      11: invalid push buffer stream
      25: illegal push buffer stream
      32: corrupt push buffer stream
      69: graphics engine class error
      80: corrupt data sent to the GPU
  # The same, for kinds of engine that have an Xid for each instance
  - status: pass
    repeated: warn
    advice: Restart the application; run diagnostics if it recurs.
    alike:
      copy engine exception:
        [39, 40, 41, 70, 71, 72, 75, 76, 77, 85, 126, 127, 128, 129, 130, 131, 132, 133, 134, 135]
      video or image engine exception:
        [60, 68, 82, 83, 84, 86, 88, 89, 96, 97, 98, 99, 100, 101, 102, 103, 104, 105, 139]
  # Clean-up
  - status: pass
    xids:
      45: channels were torn down after a job ended or another error
  # Contained memory error
  - status: warn
    advice: Look for Xid 48 and a pending row remap.
    xids:
      94: a memory error was contained to one application
  # Memory wear
  - status: warn
    advice: Reset the GPU if nvidia-smi shows a pending row remap.
    xids:
      63: a memory row was marked for remapping
      92: high rate of single-bit ECC errors
  # Repair with spare parts of the GPU, of which NVML has the last word
  - status: warn
    advice: Look in nvidia-smi for a pending repair or unrepairable memory.
    xids:
      157: a resource could not be retired
      160: a memory channel was marked for repair
      161: a memory channel could not be repaired
  # Uncorrectable memory error
  - status: fail
    remedy: gpu-reset
    xids:
      48: double-bit ECC error
      95: uncontained memory error
      140: unrecovered ECC error
      171: uncorrectable DRAM error
      172: uncorrectable SRAM error
  # Memory beyond repair
  - status: fail
    remedy: replace
    xids:
      64: a memory row could not be remapped
  # GPU needs a reset
  - status: fail
    remedy: gpu-reset
    xids:
      46: the GPU timed out
      62: an internal micro-controller halted
      109: context switch timeout
      110: security fault
      119: the GSP firmware stopped answering
      120: GSP firmware error
      136: link training failed
      143: the GPU failed to initialise
      155: software-defined NVLink error
      156: a resource was retired
      158: fatal timeout
      167: fatal PCIe timeout
      169: the security micro-controller halted
  # Confidential computing
  - status: fail
    remedy: reboot
    xids:
      151: key rotation failed
  # Power
  - status: fail
    remedy: reboot
    advice: Check the GPU's power cables first.
    xids:
      54: auxiliary power is not connected
  # Lost GPU
  - status: fail
    remedy: reboot
    advice: If it recurs, check its seating, power and cooling.
    xids:
      79: the GPU has fallen off the bus
  # NVLink
  - status: fail
    remedy: gpu-reset
    xids:
      74: NVLink error
  # NVLink 5
  - status: warn
    xids:
      144: NVLink SAW error
      145: NVLink RLW error
      146: NVLink TLW error
      147: NVLink TREX error
      148: NVLink NVLPW_CTRL error
      149: NVLink NETIR error
      150: NVLink MSE error
  # Recovery action
  - status: fail
    remedy: gpu-reset
    xids:
      154: the driver asks for a recovery action

# What the driver asks for, in Xid 154 and through NVML. Any other number fails, with a GPU reset.
recoveryActions:
  1: {need: a reset, remedy: gpu-reset}
  2: {need: a reboot, remedy: reboot}
  3: {need: its peer-to-peer traffic drained, remedy: gpu-reset}
  4: {need: to be drained and reset, remedy: gpu-reset}
  # One cause raises it on every node of an NVLink domain, so it blames none of them.
  5:
    need: its IMEX domain recovered
    status: unknown
    advice: Check nvidia-imex on every node of the NVLink domain. This GPU may not be at fault.
  # An ordinary GPU reset does not reset the bus, and a reboot does.
  6: {need: a reset of its PCIe bus, remedy: reboot}
  7: {need: a reboot of the whole system, remedy: reboot}

unlisted:
  status: warn
  advice: Look it up in NVIDIA's Xid catalog.

# An SXid states its severity. A fatal one takes the switch and all of its GPUs to recover.
sxids:
  fatal: {status: fail, remedy: reboot}
  non-fatal: {status: warn}
