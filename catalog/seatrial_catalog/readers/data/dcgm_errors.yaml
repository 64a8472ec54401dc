# What each of DCGM's error ids, 1 to 142 as of 4.7, means for a node's readiness. Ids are stable
# between releases and severities are not, so an id listed here decides. dcgmi prints its own
# warnings as Fail too.
#
#   fault         The node fails.
#   performance   Unknown until the test is run again. It fails if it repeats on the same GPU.
#   not-measured  Unknown: the test judged no hardware.
#   not-started   The same, but another try may well succeed.
#   warning       The test ran to its end, and the node may be used.
errors:
  - code: DcgmMemoryFault
    class: fault
    ids: [
      4, 57, 81, 103, 106,  # uncorrectable errors
      7, 8, 80, 118, 132,   # no spare pages or rows, or too many SRAM errors
      52, 58, 79, 111,      # wrong data
    ]
  - code: DcgmNeedsReset
    class: fault
    advice: Reset the GPU or reboot the node.
    ids: [
      6, 83, 84, 85,        # a page or row awaits its repair
      125, 126, 127, 128,   # the driver asks for a recovery action
    ]
  - code: DcgmLinkFault
    class: fault
    ids: [
      3, 45, 46, 120,               # PCIe
      13, 14, 70, 71, 99, 121,      # NVLink
      15, 17, 88, 100, 109, 123,    # NVSwitches and their fabric
      86, 87, 113, 114, 115, 116,   # wrong data in a copy between GPUs
    ]
  - code: DcgmTestFailed
    class: fault
    ids: [95, 129, 133, 134]  # EUD, nccl-tests, the CPU's data check and RIST
  - code: DcgmSoftwareFault
    class: fault
    ids: [23, 24, 108, 112]  # the host's driver or fabric manager

  - code: DcgmPerformance
    class: performance
    advice: Check cooling and power.
    ids: [
      10, 12, 40, 41, 42, 43,   # heat, and clocks that were cut
      50, 62, 63, 110,          # too little work, bandwidth or power
    ]
  - code: DcgmLinkPerformance
    class: performance
    advice: Check the GPU's seating and its links.
    ids: [
      30, 31,             # bandwidth and latency
      98, 104, 107, 119,  # errors that the link corrected
    ]
  - code: DcgmLimitExceeded
    class: performance
    ids: [33, 34, 35, 36, 39, 105]  # a watched counter, or corrected memory errors

  - code: DcgmNotMeasured
    class: not-started
    ids: [
      38,   # nvbandwidth found a GPU still busy with the test before it
      130,  # DCGM asks for a retest
    ]
  - code: DcgmNotMeasured
    class: not-measured
    ids: [
      1, 2, 21, 37, 44, 47, 69, 97,       # DCGM's own trouble
      11, 19, 26, 27, 32, 49, 53, 67,     # a reading that it could not take
      18, 20, 22, 96, 124,                # a file, device or library that is out of its reach
      51, 54, 59, 64, 65, 66, 82,         # CUDA or another library refused
      56, 73,                             # no memory to test with
      48, 55, 60, 61, 72, 74, 75, 76, 117,  # skipped, for a setting such as ECC or a power cap
      89, 90, 91, 92, 93, 94,             # EUD did not run to its end
      135, 136, 137, 138, 139, 140, 141,  # nor did RIST, or another program that it started
    ]
  - code: DcgmImexNotReady
    class: not-measured
    advice: Check nvidia-imex on every node of the NVLink domain. No one node is known to be at fault.
    ids: [122, 142]

  - code: DcgmConfiguration
    class: warning
    ids: [
      25, 28, 29, 77,  # a graphics process, a variable, persistence mode, a setting it put back
      68, 78,          # one part of a test does not apply to this machine
    ]
  # The probes only warn of these too.
  - code: DcgmWarning
    class: warning
    ids: [5, 102, 131, 9, 16]  # corrected and contained errors, InfoROM, a non-fatal NVSwitch error

# Its message gives the Xid, whose own class decides.
xidError: 101

# NVLinks are down on any PCIe card that has no bridge: A100, H100 and their NVL forms.
nvlinkDown: 14
pcieCards: ["20f1", "20b5", "2331", "2321", "233b"]

# Early 3.x releases give no ids. A failure of one of these tests is one of the ids above.
testErrors:
  persistence mode: 29
  environment variables: 28
  graphics processes: 25

# Any other skipped test leaves the result unknown. These need a package that few nodes have.
optionalTests:
  eud: pass
  eud test: pass
  cpu eud: pass
  cpu eud test: pass
  nvbandwidth: warn
  nccl tests: warn

# The tests that `dcgmi diag -r` can run alone. The software checks are not among them.
namedTests:
  [memory, pcie, diagnostic, memory bandwidth, sm stress, targeted stress, targeted power,
   nvbandwidth, nccl tests, memtest, pulse test]
# What 3.x prints in place of a test's name.
printedNames:
  gpu memory: memory

# dcgmi's table has no ids. Each of these patterns finds an id in a message, in any letter case and
# whatever its spaces. Ids of one class may share a pattern. A failure that
# matches none is a fault.
messages:
  3: PCIe replays per minute
  4: volatile double-bit ECC|double-bit ECC error has|\d ecc_dbe
  5: single-bit ECC error|\d ecc_sbe
  6: pending retired page|pending page retirements
  7: retired pages (due to DBEs )?have been detected
  9: corrupt InfoROM
  10: due to thermal violation
  12: due to power violation
  13: NvLink errors (on|found)
  14: NvLink link \d+ is currently down
  15: Detected fatal (errors on )?NvSwitch
  16: nonfatal errors on NvSwitch
  17: NvLink (port \d+ is currently|\d+ is) down
  18: could not be accessed directly|permissions to create a file|different than the number of devices
  22: Cannot open library
  23: driver on the (deny|black)list
  25: graphics contexts open
  26: connect to the host engine|get field information|add field watches|only return up to four errors
  27: Could not query field|reliably read the power|collect stat|calling NVML API|using DCGM API
  28: performance-limiting environment variable
  29: Persistence mode .{0,20} disabled
  30: minimum required bandwidth
  31: maximum allowed latency
  33: Detected [\d.]+ (?!ecc_|pcie_replay|volatile|[\d.])\w{1,60} for GPU \d+ (?!\d|which is below)
  37: neither an int64 nor a double|No valid GPUs passed
  38: memory copy utilization
  39: met or exceeded the threshold
  40: thermal violations totaling
  42: maximum allowed temperature
  43: Clocks are being throttled|because of (a )?clocks? event
  44: internal error during the test|aborted early|Bad parameter to function
  45: running at PCI link generation
  46: running at PCI link width
  48: test is skipped for this GPU|ECC is not enabled|ECC Memory is not turned on
  50: desired stress level
  51: Error using CUDA API|API call \w{1,60} failed|create a CUDA context|corresponding CUDA device
  52: faulty memory elements|NaN-value memory elements
  54: no longer bound to a CUDA context
  56: allocate at least|bytes on the host
  58: memory mismatch was detected|miscompare
  61: ECC memory for GPU \d+ is in a pending state
  62: only achieved a memory bandwidth
  63: desired power minimum
  68: without 2 or more gpus
  72: Enforced power limit on GPU
  74: GPU Operating Mode|No (memory|graphics) clocks <=
  77: Had to restore GPU state
  78: does not support the L1 cache test
  80: row remapping failed
  81: uncontained error
  84: rows were remapped
  85: remappings are pending
  86: in a peer-to-peer test
  98: host-side PCIe replay|\d pcie_replay
  99: NvLinks are up out of
  101: Detected XID \d
  110: which is below the threshold
  118: SRAM threshold
  122: IMEX (daemon|channel|domain|status)
