/* A VMM's jail has the VMM's own files, and neither the workspace nor the host's /usr. */
#include "base/path.h"
#include "base/text.h"
#include "base/tool.h"
#include "base/units.h"
#include "runtime/vm/vm.h"

#define KVM "/dev/kvm"
#define KVM_FOLDER "/dev/host"
enum {
	LISTING_TIMEOUT_MS = 60000
};

int vm_show(struct vm *vm, const char *source, const char *at, bool write, struct error *err)
{
	struct share share = { source, at, .write = write };
	vec_each(shown, &vm->view.shares)
		if (text_equal(shown->at, at))
			return 0;
	if (stat(source, &share.st) < 0)
		return fail_errno(err, "cannot open %s", source);
	vec_push(vm->arena, &vm->view.shares, share);
	return 0;
}

int vm_show_kvm(struct vm *vm, struct error *err)
{
	auto_close int device = open(KVM, O_RDWR | O_CLOEXEC);
	struct share share = { KVM, geteuid() ? KVM_FOLDER "/kvm" : KVM_FOLDER, .is_device = true };
	if (device < 0 || fstat(device, &share.st) < 0) {
		error_format(err, errno, "cannot open " KVM);
		return fail_adding(
			err, errno == EACCES ? "join the group that owns it, which is usually kvm"
					     : "switch on virtualisation for this machine, or use "
					       "--tier gvisor");
	}
	if (geteuid() == 0)
		share.st.st_mode = S_IFDIR;
	vec_push(vm->arena, &vm->view.shares, share);
	vec_push(vm->arena, &vm->view.files, (struct generated){ KVM, KVM_FOLDER "/kvm", true });
	return 0;
}

static int show_libraries(struct vm *vm, const char *program, struct error *err)
{
	const char *loader = program_loader(vm->arena, vm->launch->runtime_program.fd);
	struct tool tool = { .timeout_ms = LISTING_TIMEOUT_MS };
	auto_buf struct buf listing = { 0 };
	if (!loader || !*loader)
		return 0;
	tool_add(vm->arena, &tool, loader, "--list", program);
	vec_push(vm->arena, &tool.env, "LD_LIBRARY_PATH");
	vec_push(vm->arena, &tool.env, "LD_PRELOAD");
	if (tool_capture(tool, MIB, &listing, err) < 0)
		return fail_within(err, "cannot list the libraries of %s", program);
	for (char *rest = listing.data, *line; (line = strsep(&rest, "\n"));) {
		const char *start = strchr(line, '/'), *end = strstr(line, " (0x");
		const char *path = start && end > start
					   ? arena_strndup(vm->arena, start, (size_t)(end - start))
					   : NULL;
		if (path && vm_show(vm, path, path_clean(vm->arena, "/", path), false, err) < 0)
			return -1;
	}
	if (access("/etc/ld.so.cache", R_OK) == 0 &&
	    vm_show(vm, "/etc/ld.so.cache", "/etc/ld.so.cache", false, err) < 0)
		return -1;
	return vm_show(vm, loader, loader, false, err);
}

int vm_start_vmm(struct vm *vm, struct error *err)
{
	const struct program *program = &vm->launch->runtime_program;
	const char *path = path_real(vm->arena, program->path);
	int output[2];
	if (!path || pipe2(output, O_CLOEXEC) < 0)
		return fail_errno(err, "cannot prepare for %s", program->path);
	auto_close int console = output[1];
	vm->ends.output.fd = output[0];
	/* QEMU looks for its modules by way of its own folder. */
	if (vm_show(vm, path, path, false, err) < 0 || show_libraries(vm, path, err) < 0)
		return -1;
	vec_sort(&vm->view.shares, compare_shares);
	struct jail jail = vm->jail;
	jail.view = &vm->view;
	jail.landlock = landlock_version();
	jail.filter = &workload_filter;
	jail.name = path;
	jail.program = program->fd;
	jail.output = &console;
	if (jail_start_within(vm->launch, jail, vm->boundary, &vm->vmm, err) < 0)
		return -1;
	return jail_await(&vm->vmm, err);
}
