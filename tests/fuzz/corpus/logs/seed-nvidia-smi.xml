<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<nvidia_smi_log>
<attached_gpus>1</attached_gpus>
<gpu id="00000000:41:00.0">
	<product_name>NVIDIA H100 80GB HBM3</product_name>
	<persistence_mode>Enabled</persistence_mode>
	<mig_mode>
	<current_mig>Disabled</current_mig>
</mig_mode>
	<uuid>GPU-00000000-1111-2222-3333-444444444444</uuid>
	<gpu_recovery_action>None</gpu_recovery_action>
	<gpu_reset_status>
	<reset_required>Requested functionality has been deprecated</reset_required>
</gpu_reset_status>
	<pci>
	<pci_gpu_link_info>
	<pcie_gen>
	<max_link_gen>5</max_link_gen>
	<current_link_gen>5</current_link_gen>
</pcie_gen>
	<link_widths>
	<max_link_width>16x</max_link_width>
	<current_link_width>16x</current_link_width>
</link_widths>
</pci_gpu_link_info>
	<replay_counter>0</replay_counter>
</pci>
	<clocks_event_reasons>
	<clocks_event_reason_sw_power_cap>Not Active</clocks_event_reason_sw_power_cap>
	<clocks_event_reason_hw_slowdown>Not Active</clocks_event_reason_hw_slowdown>
	<clocks_event_reason_hw_thermal_slowdown>Not Active</clocks_event_reason_hw_thermal_slowdown>
	<clocks_event_reason_sw_thermal_slowdown>Not Active</clocks_event_reason_sw_thermal_slowdown>
</clocks_event_reasons>
	<clocks_event_reasons_counters>
	<clocks_event_reasons_counters_hw_therm_slowdown>70 us</clocks_event_reasons_counters_hw_therm_slowdown>
</clocks_event_reasons_counters>
	<ecc_mode>
	<current_ecc>Enabled</current_ecc>
</ecc_mode>
	<ecc_errors>
	<volatile>
	<dram_uncorrectable>0</dram_uncorrectable>
</volatile>
	<aggregate>
	<dram_uncorrectable>0</dram_uncorrectable>
	<sram_threshold_exceeded>No</sram_threshold_exceeded>
</aggregate>
	<channel_repair_pending>No</channel_repair_pending>
</ecc_errors>
	<retired_pages>
	<pending_blacklist>N/A</pending_blacklist>
</retired_pages>
	<remapped_rows>
	<remapped_row_pending>No</remapped_row_pending>
	<remapped_row_failure>No</remapped_row_failure>
</remapped_rows>
	<temperature>
	<gpu_temp>34 C</gpu_temp>
	<gpu_temp_slow_threshold>89 C</gpu_temp_slow_threshold>
</temperature>
	<gpu_power_readings>
	<current_power_limit>700.00 W</current_power_limit>
	<default_power_limit>700.00 W</default_power_limit>
</gpu_power_readings>
	<fabric>
	<state>Completed</state>
	<status>Success</status>
	<health>
	<bandwidth>Full</bandwidth>
	<route_unhealthy>False</route_unhealthy>
</health>
</fabric>
	<processes>None</processes>
</gpu>
</nvidia_smi_log>
