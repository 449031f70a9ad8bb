# PID 1 of the node, in new mount, network, PID and cgroup namespaces. No mount here reaches the host.
# Arguments: the cgroup v1 hierarchies to mount; none for cgroup v2.
set -eu

busybox ip link set lo up
mount --make-rshared /
for folder in /run /var/log /var/lib; do
  mount -t tmpfs tmpfs "$folder"
done
mkdir -p /var/lib/kubelet/device-plugins

# The kubelet writes these at start unless they hold its values already, and they are the host's own.
for pair in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  copy=$(mktemp -p /run)
  echo "${pair#*=}" >"$copy"
  mount --bind "$copy" "/proc/sys/${pair%=*}"
done

# Mounted afresh, a hierarchy has the node's own cgroup as its root.
umount --recursive --lazy /sys/fs/cgroup
if [ $# -eq 0 ]; then
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
else
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for controllers; do
    folder=/sys/fs/cgroup/${controllers#name=}
    mkdir "$folder"
    mount -t cgroup -o "$controllers" cgroup "$folder"
  done
fi

touch /run/ready
# A waiting shell reaps the orphans that containerd's shims leave.
sleep infinity &
wait
