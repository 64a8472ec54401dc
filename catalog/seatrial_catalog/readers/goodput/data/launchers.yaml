# Lines of the programs that start training, whatever the framework.
killed:
  - 'sigkill_handler\] .*exits with return code = -?[1-9]'
  - 'ChildFailedError'
  - 'failed \(exitcode: -?[1-9]'
  - 'srun: error: .*: tasks? [\d,-]+: (?:Killed|Aborted|Out Of Memory|Segmentation fault|Exited with exit code)'
  - 'Watchdog caught collective operation timeout'
  - 'CANCELLED AT \S+ DUE TO (?:NODE|TASK) FAILURE'
  - '\*\*\* (?:JOB|STEP) \S+ ON \S+ (?:FAILED \(non-zero exit code|UNCORRECTABLE MEMORY ERROR)'
cancelled:
  - '\*\*\* (?:JOB|STEP) \S+ ON \S+ CANCELLED AT \S+ (?:\*\*\*|DUE to SIGNAL|DUE TO (?:TIME LIMIT|PREEMPTION|JOB REQUEUE))'
  - 'Received (?:Signals\.SIG(?:TERM|INT)|15|2) death signal'
diverged:
  - "Exception: Current loss scale already at minimum"
