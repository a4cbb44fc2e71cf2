/* What the VMMs of a microVM share: its size, its disks, and the jail that each runs in. */
#pragma once

#include "runtime/guest.h"

/* Within the VMM's jail. */
#define VM_KERNEL "/vm/kernel"
#define VM_INITRAMFS "/vm/initramfs"
extern const char *const vm_disk_places[VM_DISK_COUNT];

struct vm {
	struct arena *arena;
	const struct launch *launch; /* only until vm_launch returns */
	struct boundary *boundary;
	unsigned cpus, memory_mib;
	bool is_restored;
	struct digest kernel;
	struct jailed vmm;
	struct view view; /* of the VMM */
	struct jail jail;
	struct runtime_ends ends;
};

/* Each VMM returns from this once the guest is up, with vm->ends filled in. */
typedef int vmm_start(struct vm *vm, struct error *err);

#define VM_TRAITS .works_on_copies = true, .needs_kernel = true

/* vm.c */
int vm_launch(struct arena *arena, const struct launch *launch, struct boundary *boundary,
	      vmm_start *start, struct error *err);
json_t *vm_describe(const struct boundary *boundary);
int vm_stop(struct boundary *boundary, bool has_command_failed, struct error *err);
/* The kernel's command line. transport is what cordon-init is to use. */
const char *vm_boot_words(const struct vm *vm, const char *own_words, const char *transport);
/* Waits until fd is readable. A VMM that ends or hangs is a failure, with its stderr tail. */
int vm_await(struct vm *vm, int fd, struct error *err);
int vm_await_guest(struct vm *vm, struct error *err);

/* jail.c */
int vm_show(struct vm *vm, const char *source, const char *at, bool write, struct error *err);
int vm_show_kvm(struct vm *vm, struct error *err);
/* Starts the runtime's program, with vm->jail's arguments and descriptors. */
int vm_start_vmm(struct vm *vm, struct error *err);

/* disks.c */
int vm_make_disks(struct vm *vm, const struct guest_setup *setup, struct error *err);
int vm_make_initramfs(struct vm *vm, struct error *err);
