# This is the first process in new namespaces of every kind. It makes all that a node would change private, and then runs its arguments.
set -eu
private=$(mktemp -d)
mount -t tmpfs tmpfs "$private"

# The node sees only its own subtree of each cgroup hierarchy.
mount -t sysfs -o ro sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
for hierarchy in $CGROUP_HIERARCHIES; do
	dir=/sys/fs/cgroup/${hierarchy#name=}
	mkdir "$dir"
	case $hierarchy in
	name=*) mount -t cgroup -o "none,$hierarchy" cgroup "$dir" ;;
	*) mount -t cgroup -o "$hierarchy" cgroup "$dir" ;;
	esac
done

# Of the kernel's settings, only those of the new network can be written. The kubelet insists on three others, and gets copies.
mount --bind /proc/sys/net /proc/sys/net
mount --rbind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
replace() {
	copy=$(mktemp -p "$private")
	printf '%s\n' "$2" >"$copy"
	chmod 644 "$copy"
	mount --bind "$copy" "$1"
}
replace /proc/sys/kernel/panic 10
replace /proc/sys/kernel/panic_on_oops 1
replace /proc/sys/vm/overcommit_memory 1
replace /etc/hosts "127.0.0.1 localhost node"
replace /etc/resolv.conf ""
mount --bind /dev/null /dev/kmsg
mount -t tmpfs tmpfs /run
for dir in /var/lib /var/log; do
	mount --bind "$(mktemp -d)" "$dir"
	chmod 755 "$dir"
done
mount --make-rshared /

# There is a bridge for the pods, and no route out.
hostname node
ip link set lo up
ip link add pods type bridge
ip address add "$BRIDGE_ADDRESS/24" dev pods
ip link set pods up

# The shell stays, to reap the processes that containerd leaves to it.
"$@"
exit $?
