#include "rootfs/seal.h"

#include <linux/fs.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <time.h>

#include "base/text.h"
#include "base/walk.h"

/* The paths that every launch looks at, each ending in a NUL. Its time is that of the last walk. */
#define SAMPLE_FILE "sample"
#define WRITE_BITS (S_IWUSR | S_IWGRP | S_IWOTH)

enum {
	SAMPLE_SIZE = 200,
	SMALLEST_SAMPLE = 16,
	RANKS = 8,
	LONGEST_SAMPLED_PATH = 255,
	WALK_PERIOD_S = 3600,
	COARSEST_CLOCK_MS = 3000
};

static int set_immutable(int fd, bool on)
{
	int flags = 0;
	if (ioctl(fd, FS_IOC_GETFLAGS, &flags) < 0)
		return -1;
	if (on == !!(flags & FS_IMMUTABLE_FL))
		return 0;
	flags ^= FS_IMMUTABLE_FL;
	return ioctl(fd, FS_IOC_SETFLAGS, &flags);
}

struct sealer {
	struct arena arena;
	bool locks, is_immutable;
	int64_t newest;
	string_list ranks[RANKS];
};

static int seal_open_file(struct sealer *sealer, int fd, struct stat *st)
{
	if (fd < 0 || fstat(fd, st) < 0 ||
	    (st->st_mode & WRITE_BITS && fchmod(fd, st->st_mode & 0555) < 0) ||
	    (sealer->is_immutable && set_immutable(fd, true) < 0))
		return -1;
	return fstat(fd, st);
}

/* A folder stands for all the names in it, so it is worth more than a file. */
static void consider_for_sample(struct sealer *sealer, const struct walk_entry *entry)
{
	size_t rank = entry->type == DT_DIR ? 0 : 2;
	for (const char *at = entry->path; (at = strchr(at, '/')); at++)
		rank++;
	string_list *list = &sealer->ranks[rank < RANKS ? rank : RANKS - 1];
	if (entry->type != DT_LNK && list->len < SAMPLE_SIZE &&
	    strlen(entry->path) <= LONGEST_SAMPLED_PATH)
		vec_push(&sealer->arena, list, arena_strdup(&sealer->arena, entry->path));
}

static int seal_entry(void *user, struct walk_entry *entry, struct error *err)
{
	struct sealer *sealer = user;
	struct stat st;
	int status = fstatat(entry->folder->fd, entry->name, &st, AT_SYMLINK_NOFOLLOW);
	if (status == 0 && sealer->locks && entry->type != DT_LNK &&
	    (sealer->is_immutable || st.st_mode & WRITE_BITS)) {
		auto_close int fd = openat(entry->folder->fd, entry->name,
					   O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
		status = seal_open_file(sealer, fd, &st);
	}
	if (status < 0)
		return fail_errno(err, "cannot make %s read-only", entry->path);
	if (nanoseconds(st.st_ctim) > sealer->newest)
		sealer->newest = nanoseconds(st.st_ctim);
	consider_for_sample(sealer, entry);
	return WALK_ON;
}

/* A change in the same tick of the file system's clock would not show, so that tick is sat out. */
static int store_sample(int dir, const struct sealer *sealer)
{
	auto_buf struct buf sample = { 0 };
	size_t count = 0;
	struct stat st;
	array_each(rank, sealer->ranks)
		vec_each(path, rank)
			if (count++ < SAMPLE_SIZE)
				buf_add_string(&sample, *path);
	if (replace_file(dir, SAMPLE_FILE, sample.data, sample.len) < 0)
		return -1;
	for (int waited = 0; waited < COARSEST_CLOCK_MS; waited++) {
		if (utimensat(dir, SAMPLE_FILE, NULL, 0) < 0 ||
		    fstatat(dir, SAMPLE_FILE, &st, 0) < 0)
			return -1;
		if (nanoseconds(st.st_ctim) > sealer->newest)
			break;
		poll(NULL, 0, 1);
	}
	return 0;
}

int seal_make(int dir, json_t *about, bool locks, struct error *err)
{
	struct sealer sealer = { .locks = locks };
	struct stat st;
	auto_close int content = open_beneath(dir, IMAGE_CONTENT, O_RDONLY | O_DIRECTORY);
	if (seal_open_file(&sealer, content, &st) < 0)
		return fail_errno(err, "cannot make the image read-only");
	sealer.is_immutable = locks && set_immutable(content, true) == 0;
	int status = walk_tree(content, &(struct walker){ &sealer, .visit = seal_entry }, err);
	if (status == 0 && fstat(content, &st) == 0 && nanoseconds(st.st_ctim) > sealer.newest)
		sealer.newest = nanoseconds(st.st_ctim);
	if (status == 0 && store_sample(dir, &sealer) < 0)
		status = fail_errno(err, "cannot write the image's seal");
	arena_free(&sealer.arena);
	json_put(about, "seal",
		 json_pack("{sIsb}", "newest_change", (json_int_t)sealer.newest, "immutable",
			   sealer.is_immutable));
	return status;
}

static int check_path(int dir, const char *name, const char *shown, int64_t newest,
		      struct error *err)
{
	struct stat st;
	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return fail_errno(err, "cannot find %s", shown);
	return nanoseconds(st.st_ctim) > newest ? fail(err, "%s has changed", shown) : 0;
}

static int check_entry(void *user, struct walk_entry *entry, struct error *err)
{
	return check_path(entry->folder->fd, entry->name, entry->path, *(int64_t *)user, err);
}

enum depth {
	DEPTH_USUAL, /* the sample, and all entries when that is due */
	DEPTH_ALL,
	DEPTH_ALL_UNNOTED
};

static void doubt(int dir)
{
	utimensat(dir, SAMPLE_FILE, (struct timespec[2]){ 0 }, 0);
}

void seal_doubt(const struct image *image)
{
	doubt(image->dir);
	vec_each(part, &image->parts)
		doubt(part->dir);
}

static int check_content(int dir, const json_t *about, enum depth depth, size_t most_sampled,
			 struct error *err)
{
	auto_buf struct buf sample = { 0 };
	struct stat st;
	int64_t newest = json_get_int(json_object_get(about, "seal"), "newest_change");
	auto_close int content = open_beneath(dir, IMAGE_CONTENT, O_PATH | O_DIRECTORY);
	auto_close int file = open_regular(dir, SAMPLE_FILE, 0);
	if (content < 0 || file < 0 || fstat(file, &st) < 0 || read_all(file, MIB, &sample) < 0)
		return fail_errno(err, "cannot read its seal");
	if (check_path(content, ".", "its folder", newest, err) < 0)
		return -1;
	struct slice rest = slice_of(&sample);
	for (const char *path; most_sampled-- && slice_take_string(&rest, &path);)
		if (check_path(content, path, path, newest, err) < 0)
			return -1;
	time_t age = time(NULL) - st.st_mtime;
	if (depth == DEPTH_USUAL && age > -WALK_PERIOD_S && age < WALK_PERIOD_S)
		return 0;
	int status = walk_tree(content, &(struct walker){ &newest, .visit = check_entry }, err);
	if (depth != DEPTH_ALL_UNNOTED)
		futimens(file, status == 0 ? NULL : (struct timespec[2]){ 0 });
	return status;
}

int seal_check_part(const struct part *part, struct error *err)
{
	return check_content(part->dir, part->about, DEPTH_ALL, 0, err);
}

/* A launch reads no blob, but a scan does. */
static int check_blobs(const struct image *image, enum depth depth, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	auto_close int parts = open(image->trees_folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
	json_each(layer, json_object_get(image->manifest, "layers")) {
		AUTO(part_close) struct part part = NO_PART;
		struct digest blob;
		if (!digest_parse(json_get_text(layer, "digest"), &blob) ||
		    part_open(parts, blob_part_name(&arena, &blob), &part) < 0)
			return fail_errno(err, "cannot open its layer %zu", layer_index + 1);
		if (check_content(part.dir, part.about, depth, 0, err) < 0)
			return fail_within(err, "layer %zu", layer_index + 1);
	}
	return 0;
}

static int check_image(const struct image *image, enum depth depth, struct error *err)
{
	if (check_content(image->dir, image->about, depth, SAMPLE_SIZE, err) < 0)
		return -1;
	vec_each(part, &image->parts)
		if (check_content(part->dir, part->about, depth,
				  MAX(SAMPLE_SIZE / image->parts.len, SMALLEST_SAMPLE), err) < 0)
			return -1;
	return depth == DEPTH_USUAL || json_get_int(image->about, "v") < IMAGE_FOLDER_VERSION
		       ? 0
		       : check_blobs(image, depth, err);
}

int seal_inspect(const struct image *image, struct error *err)
{
	return check_image(image, DEPTH_ALL_UNNOTED, err);
}

int seal_check(const struct image *image, bool thoroughly, struct error *err)
{
	if (check_image(image, thoroughly ? DEPTH_ALL : DEPTH_USUAL, err) == 0)
		return 0;
	error_prefix(err, "the image %s is not as it was stored", image->named.text);
	return fail_adding(err, "`cordon image verify %s` compares its content", image->named.text);
}

static int lift_entry(void *user, struct walk_entry *entry, struct error *err)
{
	auto_close int fd = entry->type == DT_DIR || entry->type == DT_REG
				    ? openat(entry->folder->fd, entry->name,
					     O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)
				    : -1;
	/* A failure shows when the file cannot be removed. */
	if (fd >= 0)
		set_immutable(fd, false);
	return WALK_ON;
}

int seal_lift(int dir, struct error *err)
{
	return geteuid() ? 0 : walk_tree(dir, &(struct walker){ .visit = lift_entry }, err);
}
