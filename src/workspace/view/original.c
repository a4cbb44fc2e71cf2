#include "workspace/view/original.h"

#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "workspace/view/growth.h"

enum {
	NUMBERS_IN_VERSION_1 = 7,
	NUMBERS = 9
};

struct original original_of(const char *path, const struct stat *st)
{
	struct stat single = *st;
	single.st_nlink = 1;
	return (struct original){ .path = path,
				  .mode = carried_mode(st),
				  .size = st->st_size,
				  .modified = nanoseconds(st->st_mtim),
				  .cost = growth_cost(&single),
				  .on_host = stamp_of(st) };
}

bool original_is_on_host(const struct original *original, const struct original *entry)
{
	if (original->mode != entry->mode || S_ISDIR(entry->mode))
		return original->mode == entry->mode;
	return original->on_host.ino == entry->on_host.ino &&
	       (original->flags & BY_MTIME
			? original->modified == entry->modified && original->size == entry->size
			: original->on_host.changed == entry->on_host.changed);
}

int compare_paths(const void *left, const void *right)
{
	return path_compare(*(const char *const *)left, *(const char *const *)right);
}

int stage_check_size(size_t count, size_t *bytes, const char *path, struct error *err)
{
	*bytes += strlen(path);
	if (count < STAGE_MOST_ENTRIES && *bytes <= STAGE_MOST_PATH_BYTES)
		return 0;
	return fail(err, "there are more than %d files and folders, or %s of paths",
		    STAGE_MOST_ENTRIES, format_size(STAGE_MOST_PATH_BYTES).text);
}

static size_t first_from(const original_list *list, const char *path)
{
	size_t low = 0, high = list->len;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (path_compare(list->at[middle].path, path) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

struct original *originals_find(const original_list *list, const char *path)
{
	size_t at = first_from(list, path);
	return at < list->len && text_equal(list->at[at].path, path) ? &list->at[at] : NULL;
}

original_list originals_within(const original_list *list, const char *path)
{
	size_t first = first_from(list, path), end = first;
	while (end < list->len && path_within(path, list->at[end].path))
		end++;
	return (original_list){ end > first ? list->at + first : NULL, end - first };
}

original_list originals_from(const original_list *list, struct original *first)
{
	struct original *end = first + 1;
	while (end < list->at + list->len && path_within(first->path, end->path))
		end++;
	return (original_list){ first, (size_t)(end - first) };
}

static bool is_removal(const struct original *update)
{
	return !update->mode && !update->flags;
}

/* The view may keep what the list loses, so the folder's stamp no longer vouches for its names. */
static void forget_stamp_above(const original_list *list, const char *path)
{
	auto_arena struct arena arena = { 0 };
	struct original *folder = originals_find(list, path_parent(&arena, path));
	if (folder && S_ISDIR(folder->mode))
		folder->in_copy = (struct stamp){ 0 };
}

/* Merges from the end, in place. */
static void insert_all(struct arena *arena, original_list *list, const original_list *added)
{
	size_t old = list->len;
	vec_extend(arena, list, added);
	for (size_t to = list->len, left = added->len; left;) {
		bool takes_old =
			old && path_compare(list->at[old - 1].path, added->at[left - 1].path) > 0;
		list->at[--to] = takes_old ? list->at[--old] : added->at[--left];
	}
}

void originals_update(struct arena *arena, original_list *list, original_list *updates)
{
	auto_arena struct arena own = { 0 };
	original_list added = { 0 };
	size_t kept = 0;
	vec_sort(updates, compare_paths);
	vec_each(update, updates) {
		struct original *old = originals_find(list, update->path), entry = *update;
		if ((!old && is_removal(update)) ||
		    (update > updates->at && text_equal(update->path, update[-1].path)))
			continue;
		entry.path = old ? old->path : arena_strdup(arena, update->path);
		if (entry.settings && !(old && old->settings == entry.settings))
			entry.settings = arena_strdup(arena, entry.settings);
		if (is_removal(update))
			forget_stamp_above(list, update->path);
		if (old)
			*old = entry;
		else
			vec_push(&own, &added, entry);
	}
	if (vec_any(update, updates, is_removal(update))) {
		vec_each(entry, list)
			if (!is_removal(entry))
				list->at[kept++] = *entry;
		if (kept < list->len)
			memset(list->at + kept, 0, (list->len - kept) * sizeof *list->at);
		list->len = kept;
	}
	insert_all(arena, list, &added);
}

static size_t numbers_in(int version)
{
	return version > 1 ? NUMBERS : NUMBERS_IN_VERSION_1;
}

/* printf, or libsodium's constant-time hex, would take most of a large baseline's time. */
static char *put_hex(char *at, uint64_t number, int digits)
{
	while (digits--)
		*at++ = "0123456789abcdef"[number >> 4 * digits & 15];
	return at;
}

/* Numbers in hex, a digest and the path, with a NUL. Any settings follow, with another. */
void original_encode(const struct original *original, int version, struct buf *out)
{
	char text[17 * NUMBERS + 2 * DIGEST_LEN + 1], *at = text;
	const uint64_t numbers[NUMBERS] = { original->mode,
					    original->flags |
						    (original->settings ? HAS_SETTINGS : 0),
					    (uint64_t)original->size,
					    original->in_copy.ino,
					    (uint64_t)original->in_copy.changed,
					    original->on_host.ino,
					    (uint64_t)original->on_host.changed,
					    (uint64_t)original->modified,
					    original->cost };
	for (size_t i = 0; i < numbers_in(version); i++) {
		at = put_hex(at, numbers[i], 16 - __builtin_clzll(numbers[i] | 1) / 4);
		*at++ = ' ';
	}
	for (size_t i = 0; i < DIGEST_LEN; i++)
		at = put_hex(at, original->digest[i], 2);
	*at++ = ' ';
	buf_add(out, text, (size_t)(at - text));
	buf_add_string(out, original->path);
	if (original->settings)
		buf_add_string(out, original->settings);
}

static bool is_plain_path(const char *path)
{
	for (const char *name = path;; name++) {
		size_t len = strcspn(name, "/");
		if (len <= 2 && strspn(name, ".") == len)
			return false;
		name += len;
		if (!*name)
			return true;
	}
}

/* Returns what follows the digits, or NULL if there are none or too many. */
static const char *take_hex(const char *text, size_t most, uint64_t *number)
{
	/* One more than each digit's value. A test of ranges would be mispredicted half the time.
	 */
	static const uint8_t values[256] = { ['0'] = 1, 2,  3,          4,  5,  6,  7,  8,
					     9,         10, ['a'] = 11, 12, 13, 14, 15, 16 };
	size_t len = 0;
	uint64_t sum = 0;
	for (; len < most && values[(uint8_t)text[len]]; len++)
		sum = sum << 4 | (values[(uint8_t)text[len]] - 1u);
	*number = sum;
	return len ? text + len : NULL;
}

static bool decode(struct arena *arena, const char *text, size_t count, struct original *file)
{
	uint64_t numbers[NUMBERS] = { 0 }, byte;
	for (size_t i = 0; i < count; i++)
		if (!(text = take_hex(text, 16, &numbers[i])) || *text++ != ' ')
			return false;
	*file = (struct original){ .mode = (mode_t)numbers[0],
				   .flags = (unsigned)numbers[1],
				   .size = (off_t)numbers[2],
				   .in_copy = { numbers[3], (int64_t)numbers[4] },
				   .on_host = { numbers[5], (int64_t)numbers[6] },
				   .modified = (int64_t)numbers[7],
				   .cost = numbers[8] };
	for (size_t i = 0; i < DIGEST_LEN; i++, text += 2) {
		if (take_hex(text, 2, &byte) != text + 2)
			return false;
		file->digest[i] = (uint8_t)byte;
	}
	if (*text != ' ')
		return false;
	file->path = arena_strdup(arena, text + 1);
	return is_plain_path(file->path);
}

int originals_decode(struct arena *arena, struct slice text, int version, original_list *list,
		     struct error *err)
{
	struct original file;
	for (const char *line; slice_take_string(&text, &line);) {
		if (!decode(arena, line, numbers_in(version), &file) ||
		    (list->len && path_compare(list->at[list->len - 1].path, file.path) >= 0) ||
		    (file.flags & HAS_SETTINGS && !slice_take_string(&text, &line)))
			return fail(err, "its list of files is damaged");
		file.settings = file.flags & HAS_SETTINGS ? arena_strdup(arena, line) : NULL;
		file.flags &= ~(unsigned)HAS_SETTINGS;
		vec_push(arena, list, file);
	}
	if (text.len != strlen(ORIGINALS_END) || memcmp(text.ptr, ORIGINALS_END, text.len) != 0)
		return fail(err, "its list of files is cut short");
	return 0;
}
