/* The microVM tier: a guest kernel with no network device and no shared folder. */
#include "runtime/vm/vm.h"

#include <poll.h>
#include <sched.h>

#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"

/* Beside limits.memory. The guest's kernel also takes a share of all the memory that it has. */
#define KERNEL_MEMORY (128 * MIB)
#define VMM_MEMORY (384 * MIB)
enum {
	KERNEL_SHARE = 32,
	MOST_CPUS = 32,
	VMM_TASKS = 256,
	CHECK_PERIOD_MS = 100,
	BOOT_TIMEOUT_MS = 60000
};

static int choose_size(struct vm *vm, struct error *err)
{
	const struct limits *limits = &vm->launch->policy->limits;
	uint64_t memory =
		limits->memory.value + limits->memory.value / KERNEL_SHARE + KERNEL_MEMORY;
	uint64_t available = host_available_memory(), cpus = (limits->cpus.value + 999) / 1000;
	cpu_set_t usable;
	if (memory > available)
		return fail(
			err,
			"the microVM needs %llu MiB of memory with its kernel, and the host has "
			"%llu MiB available; lower limits.memory (--memory)",
			memory / MIB, available / MIB);
	if (sched_getaffinity(0, sizeof usable, &usable) == 0 &&
	    (uint64_t)CPU_COUNT(&usable) < cpus)
		cpus = (uint64_t)CPU_COUNT(&usable);
	vm->cpus = cpus < MOST_CPUS ? (unsigned)cpus : MOST_CPUS;
	vm->memory_mib = (unsigned)((memory + 2 * MIB - 1) / (2 * MIB) * 2);
	return 0;
}

/* The guest's size holds these limits even where the host has no cgroup for them. */
static int limit_host_side(struct vm *vm, struct error *err)
{
	struct limits limits = vm->launch->policy->limits;
	limits.memory = (struct limit){ vm->memory_mib * MIB + VMM_MEMORY + limits.tmp.value };
	limits.pids.value = VMM_TASKS;
	limits.cpus.stated &= limits.cpus.value % 1000 != 0;
	int status = jail_limit(vm->arena, vm->launch, &limits, vm->boundary, err);
	vm->boundary->needs_watchdog = false;
	return status;
}

const char *vm_boot_words(const struct vm *vm, const char *own_words, const char *transport)
{
	return arena_printf(
		vm->arena,
		"console=ttyS0 quiet panic=-1 oops=panic cryptomgr.notests %s -- " VM_WORD " %s",
		own_words, transport);
}

int vm_await(struct vm *vm, int fd, struct error *err)
{
	struct stderr_tail *output = &vm->ends.output;
	int64_t end = steady_clock_ms() + BOOT_TIMEOUT_MS;
	while (steady_clock_ms() < end) {
		struct pollfd events[] = { { fd, POLLIN },
					   { output->fd, POLLIN },
					   { vm->vmm.pidfd, POLLIN } };
		poll(events, ARRAY_LEN(events), CHECK_PERIOD_MS);
		if (events[2].revents || events[0].revents & (POLLHUP | POLLERR))
			return fail(err, "%s", stderr_tail_line(output));
		if (events[0].revents)
			return 0;
		if (events[1].revents)
			stderr_tail_read(output);
		if (vm->launch->check(vm->launch->user, err) < 0)
			return -1;
	}
	jail_end(&vm->vmm);
	error_format(err, 0, "the guest hung, and was not up after %d seconds: %s",
		     BOOT_TIMEOUT_MS / 1000,
		     output->tail.len ? stderr_tail_line(output) : "its console is empty");
	return fail_adding(
		err, "`cordon doctor` says which runtimes work here%s",
		vm->launch->policy->tier == TIER_MICROVM
			? ", and for reviewed code, --tier container --runtime qemu-tcg needs "
			  "no KVM"
			: "");
}

int vm_await_guest(struct vm *vm, struct error *err)
{
	char sign;
	if (vm_await(vm, vm->ends.stream, err) < 0)
		return -1;
	return read(vm->ends.stream, &sign, 1) == 1 && sign == VM_IS_UP
		       ? 0
		       : fail(err, "%s", stderr_tail_line(&vm->ends.output));
}

static int boot(struct vm *vm, vmm_start *start, struct error *err)
{
	const struct launch *launch = vm->launch;
	struct guest_setup setup = plan_guest(vm->arena, launch);
	struct error left;
	if (choose_size(vm, err) < 0 || limit_host_side(vm, err) < 0 ||
	    copy_mounts(vm->arena, launch, &setup, vm->boundary, err) < 0 ||
	    vm_make_disks(vm, &setup, err) < 0)
		return -1;
	if (start(vm, err) < 0 ||
	    guest_sync_begin(vm->arena, launch, &setup, &vm->ends, vm->boundary, err) < 0)
		return fail_within(err, "%s did not start", launch->policy->runtime);
	/* The VMM holds them, and without a name nothing on the host can come to read them. */
	tree_remove(launch->run->dir, GUEST_FOLDER, &left);
	return guest_sync_fill(vm->arena, launch, vm->boundary, err);
}

int vm_launch(struct arena *arena, const struct launch *launch, struct boundary *boundary,
	      vmm_start *start, struct error *err)
{
#ifndef __x86_64__
	return fail(err, "microVMs are supported only on x86-64; use --tier gvisor");
#endif
	struct vm *vm = arena_alloc(arena, sizeof *vm);
	*vm = (struct vm){ .arena = arena,
			   .launch = launch,
			   .boundary = boundary,
			   .kernel = launch->kernel->digest,
			   .vmm = NOT_JAILED,
			   .view = { .scratch_size = MIB, .is_bare = true },
			   .jail.passed_fd = -1,
			   .ends = NO_ENDS };
	boundary->state = vm;
	int status = boot(vm, start, err);
	runtime_ends_close(&vm->ends);
	return status;
}

int vm_stop(struct boundary *boundary, bool has_command_failed, struct error *err)
{
	struct vm *vm = boundary->state;
	jail_end(&vm->vmm);
	return 0;
}

json_t *vm_describe(const struct boundary *boundary)
{
	const struct vm *vm = boundary->state;
	json_t *protections = describe_jail(boundary);
	json_t *enforced = json_object_get(protections, "limits_by");
	json_put(enforced, "memory", json_text("vm"));
	json_put(enforced, "pids", json_text("vm"));
	if (!boundary->cgroups.of[CONTROL_CPU].version)
		json_put(enforced, "cpus", json_text("vm"));
	json_put(protections, "no_cgroup", json_object());
	json_put(protections, "vm",
		 json_pack("{sisisbss}", "cpus", vm->cpus, "memory_mib", vm->memory_mib, "restored",
			   vm->is_restored, "kernel", vm->kernel.text));
	return protections;
}
