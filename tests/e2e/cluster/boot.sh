#!/bin/bash
# boot.sh ROOT TOOLS NAME ADDRESS HIERARCHY...
# PID 1 of a node, in namespaces of its own. It moves into ROOT, so that nothing that a kubelet or
# a hostPath volume writes can reach the machine's files, and then runs the node's three services.
set -euo pipefail
root=$1 tools=$2 name=$3 address=$4
shift 4

mount --bind "$root" "$root"
cd "$root"
mount --bind -o ro /usr usr
mount --bind -o ro "$tools" opt/tools
mount -t tmpfs tmpfs run

mount -t tmpfs -o mode=755 tmpfs dev
cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} dev
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
# The kubelet's kernel log is empty. The stand-in is mounted over it once the kubelet has read it.
cp -a /dev/null dev/kmsg
touch run/kmsg
mount --bind "$KERNEL_LOG" run/kmsg

mount -t sysfs -o ro sysfs sys
mount -t tmpfs tmpfs sys/fs/cgroup
for options; do
    mkdir "sys/fs/cgroup/${options#name=}"
    mount -t cgroup -o "${options/name=/none,name=}" cgroup "sys/fs/cgroup/${options#name=}"
done

# Only the network's sysctls are the node's own. The kubelet insists on six of the others, so it
# is shown files that already hold its values.
mount -t proc proc proc
mount --bind proc/sys/net proc/sys/net
mount --rbind proc/sys proc/sys
mount -o remount,bind,ro proc/sys
while read -r setting value; do
    echo "$value" > "run/${setting//\//.}"
    mount --bind "run/${setting//\//.}" "proc/sys/$setting"
done <<END
vm/overcommit_memory 1
vm/panic_on_oom 0
kernel/panic 10
kernel/panic_on_oops 1
kernel/keys/root_maxkeys 1000000
kernel/keys/root_maxbytes 25000000
END
echo 1 > proc/sys/net/ipv4/ip_forward

pivot_root . mnt
cd /
export PATH=/opt/tools:/usr/sbin:/usr/bin
umount --lazy /mnt
mount --make-rshared /
hostname "$name"

# As under systemd. A kubelet exits if it comes up before containerd listens.
service() {
    while true; do
        "$@" || echo "$1 exited with $?"
        sleep 1
    done &> "/var/log/$1.log" &
}

# Until the test has plugged the node in.
read -r
service containerd
service kubelet --config /etc/kubelet.yaml --kubeconfig /etc/kubeconfig --node-ip "$address"
# With every setting of conntrack left alone, since those are the machine's.
service kube-proxy --kubeconfig /etc/kubeconfig --oom-score-adj 0 --conntrack-max-per-core 0 \
    --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
wait
