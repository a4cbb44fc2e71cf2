/* A microVM under Firecracker, whose guest dials the host over vsock. */
#include <sys/socket.h>
#include <sys/un.h>

#include "base/text.h"
#include "runtime/vm/vm.h"

#define CONFIG "/vm/config.json"
#define VSOCK "/tmp/vsock"
#define LISTENER GUEST_FOLDER "/listener"
enum {
	GUEST_CID = 3
};

static const char *describe_machine(const struct vm *vm)
{
	auto_buf struct buf text = { 0 };
	json_t *drives = json_array();
	for (int i = 0; i < VM_DISK_COUNT; i++)
		json_push(drives, json_pack("{sosssbsb}", "drive_id", json_sprintf("disk%d", i),
					    "path_on_host", vm_disk_places[i], "is_root_device",
					    false, "is_read_only", i != VM_WORK_DISK));
	json_auto_t *config = json_pack(
		"{s{ssssss}s{sisi}sos{siss}}", "boot-source", "kernel_image_path", VM_KERNEL,
		"initrd_path", VM_INITRAMFS, "boot_args",
		vm_boot_words(vm, "reboot=k i8042.noaux i8042.nomux i8042.dumbkbd", "vsock"),
		"machine-config", "vcpu_count", vm->cpus, "mem_size_mib", vm->memory_mib, "drives",
		drives, "vsock", "guest_cid", GUEST_CID, "uds_path", VSOCK);
	json_add_line(&text, must_have(config));
	return arena_strdup(vm->arena, text.data);
}

/* Firecracker passes the guest's call on to a socket that is named after the port. */
static int listen_for_guest(struct vm *vm, struct error *err)
{
	struct sockaddr_un address = { AF_UNIX };
	int dir = vm->launch->run->dir;
	snprintf(address.sun_path, sizeof address.sun_path, "%s/" LISTENER, fd_path(dir).text);
	auto_close int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
	    fchmodat(dir, LISTENER, 0666, 0) < 0 || listen(listener, 1) < 0)
		return fail_errno(err, "cannot listen for the guest");
	return vm_show(vm, run_path(vm->arena, vm->launch, LISTENER),
		       arena_printf(vm->arena, VSOCK "_%d", VM_PORT), false, err) < 0
		       ? -1
		       : take_fd(&listener);
}

static int start_vmm(struct vm *vm, struct error *err)
{
	static const char *const words[] = { "--no-api", "--level", "Error", "--config-file",
					     CONFIG };
	auto_close int listener = listen_for_guest(vm, err);
	array_each(word, words)
		vec_push(vm->arena, &vm->jail.arguments, *word);
	vec_push(vm->arena, &vm->view.files, (struct generated){ CONFIG, describe_machine(vm) });
	if (listener < 0 || vm_show_kvm(vm, err) < 0 || vm_make_initramfs(vm, err) < 0 ||
	    vm_start_vmm(vm, err) < 0 || vm_await(vm, listener, err) < 0)
		return -1;
	if ((vm->ends.stream = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) < 0)
		return fail_errno(err, "cannot take the guest's call");
	return vm_await_guest(vm, err);
}

static int start(struct arena *arena, const struct launch *launch, struct boundary *boundary,
		 struct error *err)
{
	return vm_launch(arena, launch, boundary, start_vmm, err);
}

const struct runtime runtime_firecracker = {
	.traits = { .name = "firecracker",
		    .tier = TIER_MICROVM,
		    .is_default_only_if_installed = true,
		    VM_TRAITS },
	.program = "firecracker",
	.remedy = "install a release of Firecracker 1.8 or later, or use --runtime qemu",
	.start = start,
	.describe = vm_describe,
	.stop = vm_stop,
};
