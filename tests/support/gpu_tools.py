"""The output of nvidia-smi, dcgmi, nvbandwidth and gpu-burn, with invented values."""

import io
import json
from xml.sax.saxutils import escape

from seatrial_aggregator.analysis.files import read_file
from seatrial_aggregator.analysis.reading import LogExpectations
from seatrial_aggregator.analysis.sources import Source

H100 = "NVIDIA H100 80GB HBM3"
_EXPECTATIONS = LogExpectations()


def read(text):
    return read_file(Source("saved", io.BytesIO(text.encode(errors="replace"))), _EXPECTATIONS)


def troubles(text):
    return {
        (str(each.status), each.code, each.entity and each.entity.value)
        for each in read(text).reading.findings
        if each.status != "pass"
    }


def address(index):
    return f"0000:{0x41 + index:02x}:00.0"


def uuid(index):
    return f"GPU-{index:08x}-1111-2222-3333-444444444444"


# Each line of a GPU: its key in a test, its depth, its name as text and in XML, and its value.
_SMI = [
    ("product", 1, "Product Name", "product_name", H100),
    ("persistence", 1, "Persistence Mode", "persistence_mode", "Enabled"),
    ("", 1, "MIG Mode", "mig_mode", None),
    ("mig", 2, "Current", "current_mig", "Disabled"),
    ("uuid", 1, "GPU UUID", "uuid", ""),
    ("recovery", 1, "GPU Recovery Action", "gpu_recovery_action", "None"),
    ("", 1, "GPU Reset Status", "gpu_reset_status", None),
    ("reset", 2, "Reset Required", "reset_required", "Requested functionality has been deprecated"),
    ("", 1, "PCI", "pci", None),
    ("", 2, "GPU Link Info", "pci_gpu_link_info", None),
    ("", 3, "PCIe Generation", "pcie_gen", None),
    ("slot", 4, "Max", "max_link_gen", "5"),
    ("generation", 4, "Current", "current_link_gen", "5"),
    ("", 3, "Link Width", "link_widths", None),
    ("", 4, "Max", "max_link_width", "16x"),
    ("width", 4, "Current", "current_link_width", "16x"),
    ("replays", 2, "Replays Since Reset", "replay_counter", "0"),
    ("", 1, "Clocks Event Reasons", "clocks_event_reasons", None),
    ("cap", 2, "SW Power Cap", "clocks_event_reason_sw_power_cap", "Not Active"),
    ("slowdown", 2, "HW Slowdown", "clocks_event_reason_hw_slowdown", "Not Active"),
    ("heat", 3, "HW Thermal Slowdown", "clocks_event_reason_hw_thermal_slowdown", "Not Active"),
    ("warm", 2, "SW Thermal Slowdown", "clocks_event_reason_sw_thermal_slowdown", "Not Active"),
    ("", 1, "Clocks Event Reasons Counters", "clocks_event_reasons_counters", None),
    ("", 2, "HW Thermal Slowdown", "clocks_event_reasons_counters_hw_therm_slowdown", "70 us"),
    ("", 1, "ECC Mode", "ecc_mode", None),
    ("ecc", 2, "Current", "current_ecc", "Enabled"),
    ("", 1, "ECC Errors", "ecc_errors", None),
    ("", 2, "Volatile", "volatile", None),
    ("uncorrected", 3, "DRAM Uncorrectable", "dram_uncorrectable", "0"),
    ("", 2, "Aggregate", "aggregate", None),
    ("lifetime", 3, "DRAM Uncorrectable", "dram_uncorrectable", "0"),
    ("sram", 3, "SRAM Threshold Exceeded", "sram_threshold_exceeded", "No"),
    ("repair", 2, "Channel Repair Pending", "channel_repair_pending", "No"),
    ("", 1, "Retired Pages", "retired_pages", None),
    ("retiring", 2, "Pending Page Blacklist", "pending_blacklist", "N/A"),
    ("", 1, "Remapped Rows", "remapped_rows", None),
    ("remapping", 2, "Pending", "remapped_row_pending", "No"),
    ("unmapped", 2, "Remapping Failure Occurred", "remapped_row_failure", "No"),
    ("", 1, "Temperature", "temperature", None),
    ("degrees", 2, "GPU Current Temp", "gpu_temp", "34 C"),
    ("", 2, "GPU Slowdown Temp", "gpu_temp_slow_threshold", "89 C"),
    ("", 1, "GPU Power Readings", "gpu_power_readings", None),
    ("watts", 2, "Current Power Limit", "current_power_limit", "700.00 W"),
    ("", 2, "Default Power Limit", "default_power_limit", "700.00 W"),
    ("", 1, "Fabric", "fabric", None),
    ("fabric", 2, "State", "state", "Completed"),
    ("joined", 2, "Status", "status", "Success"),
    ("", 2, "Health", "health", None),
    ("bandwidth", 3, "Bandwidth", "bandwidth", "Full"),
    ("route", 3, "Route Unhealthy", "route_unhealthy", "False"),
    ("", 1, "Processes", "processes", "None"),
]


def smi_text(gpus, *, attached=None):
    lines = ["", "=" * 14 + "NVSMI LOG" + "=" * 14, "", f"{'Driver Version':<42}: 570.86.15", ""]
    lines.append(f"{'Attached GPUs':<42}: {attached or len(gpus)}")
    for index, changes in enumerate(gpus):
        lines.append(f"GPU 0000{address(index).upper()}")
        for key, depth, name, _, usual in _SMI:
            value, start = ({"uuid": uuid(index)} | changes).get(key, usual), "    " * depth + name
            lines.append(start if value is None else f"{start:<42}: {value}")
        lines.append("")
    return "\n".join(lines) + "\n"


def smi_xml(gpus):
    lines = ['<?xml version="1.0" ?>', '<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">']
    lines += ["<nvidia_smi_log>", f"<attached_gpus>{len(gpus)}</attached_gpus>"]
    for index, changes in enumerate(gpus):
        lines.append(f'<gpu id="0000{address(index).upper()}">')
        sections = []
        for key, depth, _, tag, usual in _SMI:
            while len(sections) >= depth:
                lines.append(f"</{sections.pop()}>")
            if (value := ({"uuid": uuid(index)} | changes).get(key, usual)) is None:
                sections.append(tag)
            lines.append(f"\t<{tag}>" + ("" if value is None else f"{escape(value)}</{tag}>"))
        lines.append("</gpu>")
    return "\n".join([*lines, "</nvidia_smi_log>\n"])


def bug_report(*parts, host="gpu-07"):
    start = f"Start of NVIDIA bug report log file.  Please include it.\nuname: Linux {host} 6.8.0"
    return f"\n{'_' * 44}\n\n".join(["", start, *parts, "End of NVIDIA bug report log file.\n"])


def dcgm_table(*rows):
    rule = f"+{'-' * 27}+{'-' * 48}+"
    lines = ["Successfully ran diagnostic for group.", rule]
    for name, text in [("Diagnostic", "Result"), *rows]:
        for at in range(0, len(text), 45):
            lines.append(f"| {'' if at else name:<25} | {text[at : at + 45]:<46} |")
        if name == "Diagnostic" and text == "Result":
            lines += [rule.replace("-", "="), f"+-----  Hardware  ----------+{'-' * 48}+"]
    return "\n".join([*lines, rule, ""])


def pair_rates(count, rate=lambda row, column: 380.0):
    return [[None if r == c else rate(r, c) for c in range(count)] for r in range(count)]


def nvbandwidth_text(tests, *, count=4, product=H100):
    lines = ["nvbandwidth Version: v0.8", ""]
    lines += [f"Device {n}: {product} (0000{address(n)[:-2]})" for n in range(count)]
    for name, rows in tests.items():
        if rows is None:
            lines.append("Waived: ")
            continue
        lines += ["", f"Running {name}.", _title(name)]
        lines.append("  " + "".join(f"{column:>10}" for column in range(len(rows[0]))))
        for number, row in enumerate(rows):
            cells = "".join(f"{'N/A' if rate is None else f'{rate:.2f}':>10}" for rate in row)
            lines.append(f"{number:>2}{cells}")
        lines += ["", f"SUM {name} {sum(rate or 0 for row in rows for rate in row):.2f}"]
    return "\n".join(lines) + "\n"


def nvbandwidth_json(tests, *, count=4, product=H100):
    cases = [
        {"name": name, "status": "Waived"}
        if rows is None
        else {
            "name": name,
            "status": "Passed",
            "bandwidth_description": _title(name),
            "bandwidth_matrix": [[str(rate or "N/A") for rate in row] for row in rows],
        }
        for name, rows in tests.items()
    ]
    devices = [f"{n}: {product} (0000{address(n)[:-2]}): (gpu-07)" for n in range(count)]
    document = {"nvbandwidth": {"GPU Device list": devices, "testcases": cases}}
    return json.dumps(document, indent="\t", separators=(",", " : ")) + "\n"


def _title(name):
    if "latency" in name:
        return "memory latency SM CPU(row) <-> GPU(column) (ns)"
    return "memcpy CE GPU(row) -> GPU(column) bandwidth (GB/s)"


def burn_text(*gpus, until=100, summary=True):
    """Each GPU may have `rate`, `degrees`, and the percent of `wrong_at`, `dies_at`, `stops_at`."""
    text = "Using compare file: compare.ptx\nBurning for 60 seconds.\n"
    text += "".join(f"GPU {n}: {H100} (UUID: {uuid(n)})\n" for n in range(len(gpus)))
    for percent in range(10, until + 1, 10):
        work, errors = [], []
        for gpu in gpus:
            is_dead = percent >= gpu.get("dies_at", 999)
            done = -1 if is_dead else min(percent, gpu.get("stops_at", 100)) * 28
            work.append(f"{done} ({gpu.get('rate', 50_000)} Gflop/s) ")
            wrong = "12  (WARNING!)" if percent == gpu.get("wrong_at") else "0 "
            errors.append("-1  (DIED!)" if is_dead else wrong)
        degrees = "- ".join(f"{gpu.get('degrees', 62)} C " for gpu in gpus)
        text += f"\r{percent:.1f}%  proc'd: {'- '.join(work)}  errors: {'- '.join(errors)}"
        text += f"  temps: {degrees}" + ("\n\tSummary at:   today\n\n" if percent % 20 else "")
    if summary:
        text += f"\nKilling processes with SIGTERM (soft kill)\ndone\n\nTested {len(gpus)} GPUs:\n"
        for n, gpu in enumerate(gpus):
            text += f"\tGPU {n}: {'FAULTY' if gpu.keys() & {'wrong_at', 'dies_at'} else 'OK'}\n"
    return text
