# The values of `nvidia-smi -q` that are judged. Each has the places where drivers have printed it:
# first in the text, and then in the XML. A place is the names of its sections, joined by slashes.
fields:
  product: [Product Name, product_name]
  uuid: [GPU UUID, uuid]
  serial: [Serial Number, serial]
  vbios: [VBIOS Version, vbios_version]
  pci_id: [PCI/Device Id, pci/pci_device_id]
  persistence_mode: [Persistence Mode, persistence_mode]
  mig_enabled: [MIG Mode/Current, mig_mode/current_mig]

  recovery_action: [GPU Recovery Action, gpu_recovery_action]
  reset_required: [GPU Reset Status/Reset Required, gpu_reset_status/reset_required]
  drain_recommended:
    - GPU Reset Status/Drain and Reset Recommended
    - gpu_reset_status/drain_and_reset_recommended

  max_pcie_generation:
    - PCI/GPU Link Info/PCIe Generation/Max
    - pci/pci_gpu_link_info/pcie_gen/max_link_gen
  pcie_generation:
    - PCI/GPU Link Info/PCIe Generation/Current
    - pci/pci_gpu_link_info/pcie_gen/current_link_gen
  max_pcie_width:
    - PCI/GPU Link Info/Link Width/Max
    - pci/pci_gpu_link_info/link_widths/max_link_width
  pcie_width:
    - PCI/GPU Link Info/Link Width/Current
    - pci/pci_gpu_link_info/link_widths/current_link_width

  hardware_slowdown:
    - Clocks Event Reasons/HW Slowdown
    - Clocks Throttle Reasons/HW Slowdown
    - clocks_event_reasons/clocks_event_reason_hw_slowdown
    - clocks_throttle_reasons/clocks_throttle_reason_hw_slowdown
  thermal_slowdown:
    - Clocks Event Reasons/HW Slowdown/HW Thermal Slowdown
    - Clocks Throttle Reasons/HW Slowdown/HW Thermal Slowdown
    - Clocks Event Reasons/HW Thermal Slowdown
    - Clocks Throttle Reasons/HW Thermal Slowdown
    - clocks_event_reasons/clocks_event_reason_hw_thermal_slowdown
    - clocks_throttle_reasons/clocks_throttle_reason_hw_thermal_slowdown
  power_brake:
    - Clocks Event Reasons/HW Slowdown/HW Power Brake Slowdown
    - Clocks Throttle Reasons/HW Slowdown/HW Power Brake Slowdown
    - Clocks Event Reasons/HW Power Brake Slowdown
    - Clocks Throttle Reasons/HW Power Brake Slowdown
    - clocks_event_reasons/clocks_event_reason_hw_power_brake_slowdown
    - clocks_throttle_reasons/clocks_throttle_reason_hw_power_brake_slowdown
  driver_slowdown:
    - Clocks Event Reasons/SW Thermal Slowdown
    - Clocks Throttle Reasons/SW Thermal Slowdown
    - clocks_event_reasons/clocks_event_reason_sw_thermal_slowdown
    - clocks_throttle_reasons/clocks_throttle_reason_sw_thermal_slowdown

  ecc_enabled: [ECC Mode/Current, ecc_mode/current_ecc]
  # Volatile counts only. The aggregate ones include errors that were repaired long ago.
  uncorrected_total:
    - ECC Errors/Volatile/Double Bit/Total
    - ecc_errors/volatile/double_bit/total
  uncorrected_dram:
    - ECC Errors/Volatile/DRAM Uncorrectable
    - ecc_errors/volatile/dram_uncorrectable
  uncorrected_sram:
    - ECC Errors/Volatile/SRAM Uncorrectable
    - ECC Errors/Volatile/SRAM Uncorrectable SEC-DED
    - ecc_errors/volatile/sram_uncorrectable
    - ecc_errors/volatile/sram_uncorrectable_secded
  uncorrected_parity:
    - ECC Errors/Volatile/SRAM Uncorrectable Parity
    - ecc_errors/volatile/sram_uncorrectable_parity
  sram_threshold_exceeded:
    - ECC Errors/Aggregate/SRAM Threshold Exceeded
    - ecc_errors/aggregate/sram_threshold_exceeded
  channel_repair: [ECC Errors/Channel Repair Pending, ecc_errors/channel_repair_pending]
  core_repair: [ECC Errors/TPC Repair Pending, ecc_errors/tpc_repair_pending]
  memory_unrepairable: [ECC Errors/Unrepairable Memory, ecc_errors/unrepairable_memory]

  single_bit_pages:
    - Retired Pages/Single Bit ECC
    - retired_pages/multiple_single_bit_retirement/retired_count
  double_bit_pages:
    - Retired Pages/Double Bit ECC
    - retired_pages/double_bit_retirement/retired_count
  retirement_pending:
    - Retired Pages/Pending
    - Retired Pages/Pending Page Blacklist
    - Retired Pages/Pending Page Retirement
    - retired_pages/pending_blacklist
    - retired_pages/pending_retirement
  # A GPU that remaps no rows has a value in place of the section.
  remapped_rows: [Remapped Rows, remapped_rows]
  remapped_uncorrectable_rows: [Remapped Rows/Uncorrectable Error, remapped_rows/remapped_row_unc]
  remap_pending: [Remapped Rows/Pending, remapped_rows/remapped_row_pending]
  remap_failed: [Remapped Rows/Remapping Failure Occurred, remapped_rows/remapped_row_failure]

  temperature: [Temperature/GPU Current Temp, Temperature/Gpu, temperature/gpu_temp]
  slowdown_temperature: [Temperature/GPU Slowdown Temp, temperature/gpu_temp_slow_threshold]
  memory_temperature: [Temperature/Memory Current Temp, temperature/memory_temp]
  max_memory_temperature:
    - Temperature/Memory Max Operating Temp
    - temperature/gpu_temp_max_mem_threshold

  power_limit_watts:
    - GPU Power Readings/Current Power Limit
    - Power Readings/Enforced Power Limit
    - gpu_power_readings/current_power_limit
    - power_readings/enforced_power_limit
  default_power_limit_watts:
    - GPU Power Readings/Default Power Limit
    - Power Readings/Default Power Limit
    - gpu_power_readings/default_power_limit
    - power_readings/default_power_limit

  fabric_state: [Fabric/State, fabric/state]
  fabric_status: [Fabric/Status, fabric/status]
  fabric_health: [Fabric/Health/Summary, fabric/health/summary]
  fabric_bandwidth: [Fabric/Health/Bandwidth, fabric/health/bandwidth]
  route_recovery:
    - Fabric/Health/Route Recovery in progress
    - fabric/health/route_recovery_in_progress
  route_unhealthy: [Fabric/Health/Route Unhealthy, fabric/health/route_unhealthy]
  timeout_recovery:
    - Fabric/Health/Access Timeout Recovery
    - fabric/health/access_timeout_recovery
  fabric_configuration:
    - Fabric/Health/Incorrect Configuration
    - fabric/health/incorrect_configuration

  # Every driver prints it after all of the above.
  last_section: [Processes, Compute Processes, processes, compute_processes]
