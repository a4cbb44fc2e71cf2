/* A microVM under QEMU, on KVM or emulated. After the first start, a snapshot skips the boot. */
#include <glob.h>
#include <sys/socket.h>
#include <time.h>

#include "base/path.h"
#include "base/text.h"
#include "runtime/vm/snapshots.h"

#define FIRMWARE "/vm/firmware"

static void add_words(struct vm *vm, const char *line)
{
	for (char *rest = arena_strdup(vm->arena, line); rest;)
		vec_push(vm->arena, &vm->jail.arguments, strsep(&rest, " "));
}

static void describe_machine(struct vm *vm, bool is_emulated)
{
	struct arena *arena = vm->arena;
	add_words(vm, is_emulated ? "-accel tcg,tb-size=128 -cpu max" : "-accel kvm -cpu host");
	add_words(vm, arena_printf(arena, "-m %u -smp %u", vm->memory_mib, vm->cpus));
	add_words(
		vm,
		"-M microvm -nodefaults -no-user-config -display none -nic none -no-reboot "
		"-L " FIRMWARE
		" -sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"
		" -serial stdio -global virtio-mmio.force-legacy=false");
	for (int i = 0; i < VM_DISK_COUNT; i++)
		add_words(vm,
			  arena_printf(
				  arena,
				  "-drive if=none,id=disk%d,format=raw,file=%s,file.locking=off,%s "
				  "-device virtio-blk-device,drive=disk%d,num-queues=1",
				  i, vm_disk_places[i],
				  i == VM_WORK_DISK ? "cache=unsafe,werror=report" : "readonly=on",
				  i));
	add_words(
		vm,
		arena_printf(
			arena,
			"-device virtio-serial-device,max_ports=2 -chardev socket,id=stream,fd=%d "
			"-device virtserialport,chardev=stream,nr=1 "
			"-chardev socket,id=control,fd=%d -mon chardev=control,mode=control",
			CHANNEL_FD, FIRST_EXTRA_FD));
}

/* Under emulation the guest's own calibration fails at random, and the boot then hangs. */
static uint64_t clock_rate_khz(void)
{
#ifdef __x86_64__
	struct timespec from, to;
	clock_gettime(CLOCK_MONOTONIC_RAW, &from);
	uint64_t ticks = __builtin_ia32_rdtsc();
	usleep(20000);
	clock_gettime(CLOCK_MONOTONIC_RAW, &to);
	ticks = __builtin_ia32_rdtsc() - ticks;
	return ticks * 1000000 /
	       (uint64_t)((to.tv_sec - from.tv_sec) * 1000000000 + to.tv_nsec - from.tv_nsec);
#else
	return 0;
#endif
}

static int describe_boot(struct vm *vm, bool is_emulated, struct error *err)
{
	const char *own = is_emulated ? arena_printf(vm->arena, "reboot=t tsc_early_khz=%llu",
						     (unsigned long long)clock_rate_khz())
				      : "reboot=t";
	add_words(vm, "-kernel " VM_KERNEL " -initrd " VM_INITRAMFS " -append");
	vec_push(vm->arena, &vm->jail.arguments, vm_boot_words(vm, own, "serial"));
	return vm_make_initramfs(vm, err);
}

/* QEMU keeps these below its prefix, and a build may have the emulator built in. */
static int show_parts(struct vm *vm, bool is_emulated, struct error *err)
{
	static const char *const firmware[] = { "bios-microvm.bin", "pvh.bin" };
	static const char *const module_folders[] = { "lib*/qemu", "lib/*/qemu" };
	struct arena *arena = vm->arena;
	const char *program = path_real(arena, vm->launch->runtime_program.path);
	const char *prefix = path_parent(arena, path_parent(arena, program ? program : ""));
	array_each(name, firmware)
		if (vm_show(vm, arena_printf(arena, "%s/share/qemu/%s", prefix, *name),
			    path_join(arena, FIRMWARE, *name), false, err) < 0)
			return -1;
	array_each(folder, module_folders) {
		AUTO(globfree) glob_t found = { 0 };
		if (is_emulated &&
		    glob(arena_printf(arena, "%s/%s/accel-tcg-x86_64.so", prefix, *folder), 0, NULL,
			 &found) == 0) {
			const char *path = arena_strdup(arena, found.gl_pathv[0]);
			return vm_show(vm, path, path, false, err);
		}
	}
	return is_emulated ? 0 : vm_show_kvm(vm, err);
}

/* Returns the control socket. */
static int start_qemu(struct vm *vm, struct error *err)
{
	int stream[2] = { -1, -1 }, control[2] = { -1, -1 };
	bool has_sockets = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, stream) == 0 &&
			   socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, control) == 0;
	auto_close int own_control = control[0];
	auto_close int its_stream = vm->jail.passed_fd = stream[1];
	auto_close int its_control = vm->jail.extra[0] = control[1];
	vm->jail.extra_count = 1;
	vm->ends.stream = stream[0];
	if (!has_sockets)
		return fail_errno(err, "cannot make a socket pair");
	return vm_start_vmm(vm, err) < 0 ? -1 : take_fd(&own_control);
}

static int restore(struct vm *vm, int snapshot, struct error *err)
{
	size_t machine_words = vm->jail.arguments.len;
	/* The saved state has room for the firmware that loads a kernel, so one is named. */
	add_words(vm, "-incoming defer -kernel " VM_KERNEL);
	auto_close int control = start_qemu(vm, err);
	vm->is_restored = control >= 0 && snapshot_restore(vm, control, snapshot, err) == 0;
	if (vm->is_restored)
		return 0;
	jail_end(&vm->vmm);
	runtime_ends_close(&vm->ends);
	vm->jail.arguments.len = machine_words;
	return -1;
}

static int start_vmm(struct vm *vm, struct error *err)
{
	const char *setting = getenv("CORDON_SNAPSHOTS");
	bool is_emulated = vm->launch->policy->runtime_traits->tier != TIER_MICROVM;
	bool takes_snapshots = !setting || !text_equal(setting, "off");
	describe_machine(vm, is_emulated);
	const char *name = snapshot_name(vm, err);
	if (!name || show_parts(vm, is_emulated, err) < 0)
		return -1;
	auto_close int snapshot =
		takes_snapshots
			? open_regular(vm->launch->store->fd,
				       path_join(vm->arena, SNAPSHOTS_FOLDER, name), O_NOFOLLOW)
			: -1;
	/* One that cannot be loaded is replaced. */
	if (snapshot >= 0 && restore(vm, snapshot, err) == 0)
		return 0;
	if (vm->launch->check(vm->launch->user, err) < 0 || describe_boot(vm, is_emulated, err) < 0)
		return -1;
	auto_close int control = start_qemu(vm, err);
	if (control < 0 || vm_await_guest(vm, err) < 0)
		return -1;
	return takes_snapshots ? snapshot_save(vm, control, name, err) : 0;
}

static int start(struct arena *arena, const struct launch *launch, struct boundary *boundary,
		 struct error *err)
{
	return vm_launch(arena, launch, boundary, start_vmm, err);
}

static void prune(const struct store *store, int64_t since_ms)
{
	snapshots_prune(store, SIZE_MAX, since_ms);
}

#define QEMU \
	.program = "qemu-system-x86_64", .remedy = "install the package qemu-system-x86", \
	.start = start, .describe = vm_describe, .stop = vm_stop, .prune = prune

const struct runtime runtime_qemu = {
	.traits = { .name = "qemu", .tier = TIER_MICROVM, VM_TRAITS },
	QEMU,
};

const struct runtime runtime_qemu_tcg = {
	.traits = { .name = "qemu-tcg", .tier = TIER_CONTAINER, VM_TRAITS },
	QEMU,
	.caveat = "QEMU promises nothing about a guest that it emulates, so only the jail around "
		  "it counts.",
};
