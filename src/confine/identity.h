/* Who the workload is, inside and on the host. It is never root on the host. */
#pragma once

#include "confine/view.h"

struct identity {
	uid_t uid, host_uid;
	gid_t gid, host_gid;
	/* Where it has further users, the host's ids for those from 1 up; otherwise 0. */
	unsigned first_subuid, first_subgid;
};

enum {
	SUBORDINATE_COUNT = 65535
};

#define SUBORDINATE_REMEDY \
	"this needs subordinate ids: install the uidmap package, and as root run " \
	"`usermod --add-subuids 100000-165535 --add-subgids 100000-165535 USER` with a free range"

/* workspace is NULL when there is none on the host. */
struct identity identity_choose(const struct stat *workspace);
/* Returns as fork does, in a new user namespace and any others. cgroup is a folder, or -1. */
pid_t identity_clone(uint64_t namespaces, int cgroup);
/* From the launcher, for a process that is in a new user namespace. */
int identity_write_maps(pid_t pid, const struct identity *identity, struct error *err);
/* Makes the user the namespace's root, with subordinate ids for all others. */
int identity_add_subordinates(struct identity *identity, struct error *err);
int identity_write_subordinate_maps(pid_t pid, const struct identity *identity, struct error *err);
/* The start of the user's first usable range in the text of /etc/subuid, which it cuts up, or 0. */
unsigned identity_range_in(char *lines, const char *name, const char *number);
/* For root: the start of SUBORDINATE_COUNT ids that nothing on the host has, or 0. */
unsigned identity_unused_range(void);
/* Removes a folder that holds files of the user's subordinate ids, or of no such ids. */
int identity_remove_tree(int dir, const char *name, struct error *err);
/* For files that outlast a run: root's sandboxes otherwise get other ids each time. */
void identity_make_lasting(struct identity *identity);
/* From that process. */
int identity_assume(const struct identity *identity, bool launched_by_root, struct error *err);
/* For root, whose files an overlay could give no owner: makes files as that user, or again as root.
 */
void identity_create_as(uid_t uid, gid_t gid);
/* For a helper on the host: if it is root, it becomes a user that owns nothing, for good. */
int identity_leave_root(struct error *err);
/*
 * From root, whose devices the workload's user could not open: the share is then a folder, which
 * holds a node of that user's own under the device's name.
 */
int identity_lend_device(const struct identity *identity, struct share *share, struct error *err);
/* From root: a detached mount of the share in which root's files are the workload's. */
int identity_map_share(const struct identity *identity, struct share *share, struct error *err);
