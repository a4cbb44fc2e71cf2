/* A second layer behind the mounts. The constants are here since older headers lack some. */
#include <linux/landlock.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "confine/restrict.h"

#define ACCESS_OF_VERSION_2 ((1ULL << 14) - 1)
#define ACCESS_TRUNCATE (1ULL << 14)
#define SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS 3ULL

#define ACCESS_READ \
	(LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define ACCESS_DEVICE (LANDLOCK_ACCESS_FS_WRITE_FILE | ACCESS_TRUNCATE)
#define ACCESS_WRITE (~(LANDLOCK_ACCESS_FS_MAKE_CHAR | LANDLOCK_ACCESS_FS_MAKE_BLOCK))
#define ACCESS_TO_A_FILE (LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | ACCESS_DEVICE)

struct ruleset_attributes {
	uint64_t files, network, scopes;
};

int landlock_version(void)
{
	long version =
		syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
	/* Version 1 forbids every rename between folders, which breaks ordinary work. */
	return version >= 2 ? (int)version : 0;
}

static int allow(int ruleset, int fd, uint64_t access)
{
	struct stat st;
	if (fd < 0 || fstat(fd, &st) < 0)
		return -1;
	struct landlock_path_beneath_attr rule = {
		.allowed_access = S_ISDIR(st.st_mode) ? access : access & ACCESS_TO_A_FILE,
		.parent_fd = fd,
	};
	return (int)syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

static int allow_all(int ruleset, const string_list *paths, uint64_t access, struct error *err)
{
	vec_each(path, paths) {
		auto_close int fd = open(*path, O_PATH | O_CLOEXEC);
		if (allow(ruleset, fd, access) < 0)
			return fail_errno(err, "cannot add a Landlock rule for %s", *path);
	}
	return 0;
}

int landlock_confine(int version, const struct landlock_grants *grants, struct error *err)
{
	struct ruleset_attributes handled = {
		.files = ACCESS_OF_VERSION_2 | (version >= 3 ? ACCESS_TRUNCATE : 0),
		.scopes = version >= 6 ? SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS : 0,
	};
	auto_close int ruleset =
		(int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
	if (ruleset < 0)
		return fail_errno(err, "cannot start a Landlock rule set");
	if (allow_all(ruleset, &grants->readable, ACCESS_READ, err) < 0 ||
	    allow_all(ruleset, &grants->writable, ACCESS_WRITE & handled.files, err) < 0 ||
	    allow_all(ruleset, &grants->devices, ACCESS_DEVICE & handled.files, err) < 0)
		return -1;
	if ((grants->program >= 0 && allow(ruleset, grants->program, ACCESS_READ) < 0) ||
	    (!grants->allows_setuid && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0) ||
	    syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
		return fail_errno(err, "cannot apply the Landlock rules");
	return 0;
}
