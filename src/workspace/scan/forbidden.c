#include "workspace/scan/forbidden.h"

#include <linux/magic.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/statfs.h>

#include "base/path.h"
#include "base/text.h"
#include "policy/decide.h"

#define CREDENTIALS "the credential folder"
#define ENGINE "the engine's socket"

static void add(struct arena *arena, struct forbidden *forbidden, const char *path,
		const char *what, bool within_too)
{
	struct stat st;
	if (!path || stat(path, &st) < 0)
		return;
	vec_each(place, &forbidden->places)
		if (same_file(place->id, file_id_of(&st)) && place->within_too >= within_too)
			return;
	const char *real = path_real(arena, path);
	vec_push(arena, &forbidden->places,
		 (struct forbidden_place){ real ? real : path, what, file_id_of(&st), within_too });
}

static void add_home(struct arena *arena, struct forbidden *forbidden, const char *home)
{
	static const char *const credentials[] = { ".ssh",  ".gnupg",  ".aws", ".azure",
						   ".kube", ".docker", ".oci", ".config/gcloud" };
	add(arena, forbidden, home, "the home folder", false);
	array_each(name, credentials)
		add(arena, forbidden, path_join(arena, home, *name), CREDENTIALS, true);
	add(arena, forbidden, path_join(arena, home, ".local/state/cordon"),
	    "cordon's state folder", true);
}

static void add_engines(struct arena *arena, struct forbidden *forbidden)
{
	static const char *const sockets[] = {
		"/run/docker.sock",
		"/run/containerd/containerd.sock",
		"/run/podman/podman.sock",
		"/run/crio/crio.sock",
		"/run/buildkit/buildkitd.sock",
		"/run/libvirt/libvirt-sock",
		"/var/lib/incus/unix.socket",
		"/var/snap/lxd/common/lxd/unix.socket",
	};
	static const char *const variables[] = { "DOCKER_HOST", "CONTAINER_HOST" };
	array_each(path, sockets)
		add(arena, forbidden, *path, ENGINE, false);
	array_each(name, variables) {
		const char *address = getenv(*name);
		if (address && text_starts(address, "unix://"))
			add(arena, forbidden, address + strlen("unix://"), ENGINE, false);
	}
}

/* Other name services are slow to load, so they are asked only when HOME is not this user's. */
static const struct passwd *find_account(uid_t uid)
{
	const char *home = path_from_env("HOME");
	const struct passwd *account = NULL;
	struct stat st;
	FILE *accounts = fopen("/etc/passwd", "re");
	while (accounts && (account = fgetpwent(accounts)) && account->pw_uid != uid)
		continue;
	if (accounts)
		fclose(accounts);
	return account || (home && stat(home, &st) == 0 && st.st_uid == uid) ? account
									     : getpwuid(uid);
}

static void add_account(struct arena *arena, uid_t uid, string_list *homes)
{
	const struct passwd *account = find_account(uid);
	/* Service accounts have homes like / and /var/www, which hold nothing personal. */
	if (account && account->pw_dir[0] == '/' && (uid == 0 || uid >= 1000))
		list_add_once(arena, homes, arena_strdup(arena, account->pw_dir));
}

int forbidden_collect(struct arena *arena, const char *state_path, uid_t owner,
		      struct forbidden *forbidden, struct error *err)
{
	static const char *const variables[] = { "CLOUDSDK_CONFIG", "AZURE_CONFIG_DIR",
						 "DOCKER_CONFIG", "GNUPGHOME" };
	string_list homes = { 0 };
	const char *sudo_user = getenv("SUDO_UID");
	*forbidden = (struct forbidden){ 0 };
	if (path_from_env("HOME"))
		vec_push(arena, &homes, path_from_env("HOME"));
	add_account(arena, geteuid(), &homes);
	if (geteuid() == 0 && owner != 0)
		add_account(arena, owner, &homes);
	if (geteuid() == 0 && sudo_user && text_only(sudo_user, DIGITS))
		add_account(arena, (uid_t)strtoul(sudo_user, NULL, 10), &homes);
	forbidden->homes = homes;
	vec_each(home, &homes)
		add_home(arena, forbidden, *home);
	add(arena, forbidden, state_path, "cordon's state folder", true);
	array_each(name, variables)
		add(arena, forbidden, path_from_env(*name), CREDENTIALS, true);
	add_engines(arena, forbidden);

	vec_each(place, &forbidden->places)
		for (const char *const *folder = system_folders; *folder; folder++)
			if (path_within(*folder, place->path))
				return fail(
					err,
					"%s %s lies in %s, which every sandbox can read; move it",
					place->what, place->path, *folder);
	return 0;
}

bool is_kernel_interface(int fd)
{
	static const unsigned long kinds[] = { PROC_SUPER_MAGIC,   SYSFS_MAGIC,
					       CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC,
					       DEVPTS_SUPER_MAGIC, DEBUGFS_MAGIC,
					       TRACEFS_MAGIC,      SECURITYFS_MAGIC,
					       BPF_FS_MAGIC };
	struct statfs fs;
	if (fstatfs(fd, &fs) < 0)
		return true;
	return array_any(kind, kinds, (unsigned long)fs.f_type == *kind);
}

/* Whether the file with this id is path, or one of the folders above it. */
static bool is_at_or_above(struct arena *arena, struct file_id id, const char *path)
{
	for (struct stat st;; path = path_parent(arena, path)) {
		if (stat(path, &st) == 0 && same_file(file_id_of(&st), id))
			return true;
		if (!*path || text_equal(path, "/"))
			return false;
	}
}

int forbidden_check_root(struct arena *arena, const struct forbidden *forbidden, const char *path,
			 const struct stat *st, struct error *err)
{
	vec_each(place, &forbidden->places)
		if (same_file(place->id, file_id_of(st)))
			return fail(err, "it is %s", place->what);
	vec_each(place, &forbidden->places) {
		if (is_at_or_above(arena, file_id_of(st), place->path))
			return fail(err, "it contains %s %s", place->what, place->path);
		if (place->within_too && is_at_or_above(arena, place->id, path))
			return fail(err, "it lies inside %s %s", place->what, place->path);
	}
	return 0;
}

int forbidden_check_found(const struct forbidden *forbidden, const char *path,
			  const struct stat *st, struct error *err)
{
	static const char *const engine_names[] = { "docker.sock", "containerd.sock", "podman.sock",
						    "crio.sock", "buildkitd.sock" };
	vec_each(place, &forbidden->places)
		if (same_file(place->id, file_id_of(st)))
			return fail(err, "it contains %s %s, as %s", place->what, place->path,
				    path);
	array_each(name, engine_names)
		if (S_ISSOCK(st->st_mode) && text_equal(path_name(path), *name))
			return fail(err, "it contains " ENGINE " %s", path);
	return 0;
}
