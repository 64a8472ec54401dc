"""GPUs, through NVML.

No NVML call has a timeout, so only `nvml_child` calls it, in a process that can be killed. `judge`
looks at a node's GPUs together, and the catalog's `readers.gpu` at each one.
"""
