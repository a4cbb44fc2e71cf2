/* cordon-init as a microVM's init. It stays root, and jails a second one as the host would. */
#pragma once

#include "programs/init/sync.h"

/* vm.c: transport is "serial" or "vsock". */
_Noreturn void vm_run(const char *transport);

/* vm_devices.c */
/* Mounts the kernel's file systems, and loads the modules that came along. */
int vm_start_devices(struct error *err);
/* Returns the byte stream to the host. */
int vm_open_stream(bool by_vsock, struct error *err);
/* A snapshot holds no disk, so that each clone finds its own, of its own size. */
int vm_release_disks(struct arena *arena, string_list *disks, struct error *err);
int vm_mount_disk(const string_list *disks, size_t index, const char *at, bool is_writable,
		  struct error *err);
/* A clone would otherwise share its random numbers and its clock with all the others. */
int vm_freshen(const struct guest_setup *setup, struct error *err);
