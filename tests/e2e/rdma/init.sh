#!/bin/busybox sh
# The guest's first process. It takes orders on its second serial port, one to a line:
#
#   run JOB     runs /jobs/JOB.sh, and leaves JOB.out, JOB.err and then JOB.status beside it
#   stop JOB    ends it
set -e
export PATH=/bin
busybox mkdir -p /proc /sys /dev /jobs /run
busybox mount -t proc proc /proc
busybox mount -t sysfs sysfs /sys
busybox mount -t devtmpfs dev /dev
for module in /modules/*; do busybox insmod "$module"; done
busybox mount -t 9p -o trans=virtio,version=9p2000.L jobs /jobs
ulimit -l unlimited
exec 3</dev/ttyS1
busybox stty raw -echo <&3
: >/jobs/ready

set +e
run() {
  busybox sh -e "/jobs/$1.sh" >"/jobs/$1.out" 2>"/jobs/$1.err" &
  echo $! >"/run/$1"
  wait $!
  echo $? >"/jobs/$1.status"
}
# A child's exit would break off a read in mid-line, so the shell that reads has no running child.
(
  while read -r order job <&3; do
    case $order in
    run) (run "$job" &) ;;
    stop) read -r pid <"/run/$job" && kill "$pid" ;;
    esac
  done
)
exit 1
