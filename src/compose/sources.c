#include "compose/sources.h"

#include <limits.h>
#include <sodium.h>

#include "base/path.h"
#include "base/text.h"
#include "base/walk.h"
#include "compose/ignore.h"
#include "rootfs/digest.h"

#define SEEN_FOLDER COMPOSE_FOLDER "/seen"
enum {
	HEX_LEN = 2 * crypto_generichash_BYTES,
	/* A file that is younger could change again within the same tick of its file system. */
	SETTLING_MS = 2000
};

struct hashing {
	crypto_generichash_state state;
	ignore_list ignored;
	struct file_id store;
	int64_t newest_ms;
	size_t entries;
	bool reads_content; /* or else stat data */
};

int open_source(const char *path, mode_t kind, struct error *err)
{
	struct stat st;
	auto_close int root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
	/* A device must not be opened at all. */
	auto_close int found = root < 0 ? -1 : open_beneath(root, path + 1, O_PATH);
	if (found < 0 && errno == ELOOP)
		return fail(err, "%s is a link, or lies behind one, and no link is followed", path);
	if (found < 0 || fstat(found, &st) < 0)
		return fail_errno(err, "cannot read %s", path);
	if ((st.st_mode & S_IFMT) != kind) {
		error_format(err, 0, "%s is not a %s", path, kind == S_IFDIR ? "folder" : "file");
		err->code = S_ISDIR(st.st_mode) ? ENOENT : 0; /* as when .env is a Python venv */
		return -1;
	}
	int fd = open(fd_path(found).text, O_RDONLY | O_CLOEXEC);
	return fd < 0 ? fail_errno(err, "cannot read %s", path) : fd;
}

static void add_bytes(struct hashing *hashing, const void *bytes, size_t len)
{
	crypto_generichash_update(&hashing->state, bytes, len);
}

static void add_stat(struct hashing *hashing, const struct stat *st)
{
	const int64_t facts[] = { (int64_t)st->st_dev, (int64_t)st->st_ino, st->st_size,
				  nanoseconds(st->st_mtim), nanoseconds(st->st_ctim) };
	add_bytes(hashing, facts, sizeof facts);
	hashing->newest_ms = MAX(hashing->newest_ms, nanoseconds(st->st_ctim) / 1000000);
}

static int add_file(struct hashing *hashing, int fd, const struct stat *st)
{
	char chunk[1 << 16];
	ssize_t got = 0;
	add_bytes(hashing, &st->st_size, sizeof st->st_size);
	for (off_t left = st->st_size; left > 0; left -= got) {
		if ((got = read(fd, chunk, (size_t)MIN((off_t)sizeof chunk, left))) <= 0)
			break;
		add_bytes(hashing, chunk, (size_t)got);
	}
	return got < 0 ? -1 : 0;
}

static int add_content(struct hashing *hashing, const struct walk_entry *entry,
		       const struct stat *st)
{
	char target[PATH_MAX + 1] = "";
	if (S_ISREG(st->st_mode)) {
		auto_close int fd = open_regular(entry->folder->fd, entry->name, O_NOFOLLOW);
		return fd < 0 ? -1 : add_file(hashing, fd, st);
	}
	if (S_ISLNK(st->st_mode) &&
	    readlinkat(entry->folder->fd, entry->name, target, PATH_MAX) < 0)
		return -1;
	add_bytes(hashing, target, strlen(target) + 1);
	return 0;
}

static int visit(void *user, struct walk_entry *entry, struct error *err)
{
	struct hashing *hashing = user;
	struct stat st;
	if (++hashing->entries > CONTEXT_MAX_ENTRIES)
		return fail(err, "it has more than %d entries", CONTEXT_MAX_ENTRIES);
	if (is_ignored(&hashing->ignored, entry->path))
		return vec_any(rule, &hashing->ignored, rule->is_exception) ? WALK_ON : WALK_SKIP;
	if (fstatat(entry->folder->fd, entry->name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return fail_errno(err, "cannot examine %s", entry->path);
	if (same_file(file_id_of(&st), hashing->store))
		return WALK_SKIP;
	add_bytes(hashing, entry->path, strlen(entry->path) + 1);
	add_bytes(hashing, &st.st_mode, sizeof st.st_mode);
	if (S_ISDIR(st.st_mode))
		return WALK_ON;
	if (!hashing->reads_content)
		add_stat(hashing, &st);
	else if (add_content(hashing, entry, &st) < 0)
		return fail_errno(err, "cannot read %s", entry->path);
	return WALK_ON;
}

static const char *hash_pass(struct arena *arena, struct hashing *hashing,
			     const struct build *build, struct error *err)
{
	const struct walker walker = { .user = hashing, .sorted = true, .visit = visit };
	uint8_t hash[crypto_generichash_BYTES];
	struct stat st;
	auto_close int context = open_source(build->context, S_IFDIR, err);
	auto_close int dockerfile = context < 0 ? -1 : open_source(build->dockerfile, S_IFREG, err);
	if (dockerfile < 0)
		return NULL;
	hashing->entries = 0;
	crypto_generichash_init(&hashing->state, NULL, 0, sizeof hash);
	if (fstat(dockerfile, &st) < 0 ||
	    (hashing->reads_content && add_file(hashing, dockerfile, &st) < 0))
		return fail_null_errno(err, "cannot read %s", build->dockerfile);
	if (!hashing->reads_content)
		add_stat(hashing, &st);
	if (walk_tree(context, &walker, err) < 0) {
		error_prefix(err, "the context %s", build->context);
		return NULL;
	}
	crypto_generichash_final(&hashing->state, hash, sizeof hash);
	return sodium_bin2hex(arena_alloc(arena, HEX_LEN + 1), HEX_LEN + 1, hash, sizeof hash);
}

/* Where the builder could prefer another list, nothing is ignored. */
static ignore_list read_ignored(struct arena *arena, const struct build *build)
{
	const char *const rivals[] = { path_join(arena, build->context, ".containerignore"),
				       arena_printf(arena, "%s.containerignore", build->dockerfile),
				       arena_printf(arena, "%s.dockerignore", build->dockerfile) };
	auto_buf struct buf text = { 0 };
	struct error ignored;
	auto_close int fd =
		open_source(path_join(arena, build->context, ".dockerignore"), S_IFREG, &ignored);
	if (fd < 0 || read_all(fd, COMPOSE_MAX_BYTES, &text) < 0 ||
	    array_any(rival, rivals, access(*rival, F_OK) == 0))
		return (ignore_list){ 0 };
	return ignore_parse(arena, buf_text(&text));
}

const char *sources_hash(struct arena *arena, const struct store *store, const struct build *build,
			 struct error *err)
{
	auto_buf struct buf seen = { 0 };
	struct hashing hashing = { .ignored = read_ignored(arena, build) };
	struct stat st;
	int64_t now_ms = wall_clock_ms();
	if (fstat(store->fd, &st) == 0)
		hashing.store = file_id_of(&st);
	const char *stamp = hash_pass(arena, &hashing, build, err);
	if (!stamp)
		return NULL;
	struct digest name = digest_of(
		slice_of_text(arena_printf(arena, "%s//%s", build->context, build->dockerfile)));
	auto_close int folder = make_dirs_beneath(store->fd, SEEN_FOLDER, 0700);
	if (read_file(folder, digest_hex(&name), 2 * (size_t)HEX_LEN, &seen) == 0 &&
	    seen.len == 2 * (size_t)HEX_LEN && text_starts(seen.data, stamp))
		return arena_strdup(arena, seen.data + HEX_LEN);
	hashing.reads_content = true;
	const char *hash = hash_pass(arena, &hashing, build, err);
	if (hash && hashing.newest_ms + SETTLING_MS < now_ms)
		replace_file(folder, digest_hex(&name), arena_printf(arena, "%s%s", stamp, hash),
			     2 * (size_t)HEX_LEN);
	return hash;
}
