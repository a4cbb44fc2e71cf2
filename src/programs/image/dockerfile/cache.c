/*
 * builds/UID/bases/                  the layers of all bases, in buildah's form
 * builds/UID/contexts/HASH/own/      one context's further layers and images, which no other sees
 * builds/UID/contexts/HASH/note.json what cordon knows of those, out of buildah's reach
 */
#include <sys/file.h>

#include "base/path.h"
#include "base/text.h"
#include "compose/sources.h"
#include "programs/image/dockerfile/dockerfile.h"

#define NOTE "note.json"

int cache_own_folder(const struct building *building, int dir, const char *name)
{
	const struct identity *owner = &building->identity;
	if ((mkdirat(dir, name, 0700) < 0 && errno != EEXIST) ||
	    fchownat(dir, name, owner->host_uid, owner->host_gid, AT_SYMLINK_NOFOLLOW) < 0)
		return -1;
	return open_beneath(dir, name, O_RDONLY | O_DIRECTORY);
}

/* `gc` goes by the folder's time, and may remove it while this waits. */
static int open_locked(int dir, const char *path, int kind)
{
	for (;;) {
		struct stat st;
		auto_close int made = make_dirs_beneath(dir, path, 0700);
		auto_close int folder = open_beneath(made, "", O_RDONLY | O_DIRECTORY);
		if (folder >= 0 && flock(folder, kind | LOCK_NB) < 0)
			say("waiting for another build of this context");
		if (flock(folder, kind) < 0 || fstat(folder, &st) < 0)
			return -1;
		if (st.st_nlink)
			return futimens(folder, NULL) < 0 ? -1 : take_fd(&folder);
	}
}

static const char *hash_of(struct arena *arena, struct slice bytes)
{
	struct digest digest = digest_of(bytes);
	return arena_strdup(arena, digest_hex(&digest));
}

static const char *hash_variables(struct arena *arena, const struct policy *policy)
{
	auto_buf struct buf all = { 0 };
	vec_each(variable, &policy->env) {
		const char *value = variable->value ? variable->value : getenv(variable->name);
		if (value)
			buf_add_string(&all, arena_printf(arena, "%s=%s", variable->name, value));
	}
	return hash_of(arena, slice_of(&all));
}

/* buildah sees neither the policy's variables nor what a RUN reads through a mount. */
static int drop_if_stale(struct building *building, const struct recipe *recipe, struct error *err)
{
	struct arena *arena = building->arena;
	struct cache *cache = &building->cache;
	const struct build build = { .context = path_real_so_far(arena, recipe->context),
				     .dockerfile = path_real_so_far(arena, recipe->file) };
	const char *variables = hash_variables(arena, &building->launching.policy);
	const char *sources = sources_hash(arena, building->draft.store, &build, err);
	if (!sources)
		return -1;
	cache->note = json_read_file(cache->context, NOTE);
	if (building->call->values[OPTION_NO_CACHE] ||
	    !text_equal(json_get_text(cache->note, "variables"), variables) ||
	    (json_get_bool(cache->note, "has_mounted") &&
	     !text_equal(json_get_text(cache->note, "sources"), sources))) {
		json_decref(cache->note);
		cache->note = json_pack("{sisss{}}", "v", 1, "variables", variables, "stored");
		unlinkat(cache->context, NOTE, 0);
		if (identity_remove_tree(cache->context, CACHE_OWN, err) < 0)
			return -1;
	}
	return cache_note(building, "sources", json_text(sources), err);
}

int cache_open(struct building *building, const struct recipe *recipe, struct error *err)
{
	struct arena *arena = building->arena;
	struct cache *cache = &building->cache;
	const struct store *store = building->draft.store;
	const char *all = arena_printf(arena, BUILDS_FOLDER "/%u", building->identity.host_uid);
	const char *context =
		path_join(arena, BUILD_CONTEXTS, hash_of(arena, slice_of_text(recipe->context)));
	cache->path = path_join(arena, store->path, all);
	cache->own_path = arena_printf(arena, "%s/%s/" CACHE_OWN, cache->path, context);
	if ((cache->all = open_locked(store->fd, all, LOCK_SH)) < 0 ||
	    (cache->context = open_locked(cache->all, context, LOCK_EX)) < 0)
		return fail_errno(err, "cannot lock %s", cache->path);
	if (drop_if_stale(building, recipe, err) < 0)
		return -1;
	return (cache->bases = cache_own_folder(building, cache->all, CACHE_BASES)) < 0 ||
			       (cache->own =
					cache_own_folder(building, cache->context, CACHE_OWN)) < 0
		       ? fail_errno(err, "cannot open %s", cache->path)
		       : 0;
}

int cache_note(struct building *building, const char *key, json_t *value, struct error *err)
{
	json_put(building->cache.note, key, value);
	return json_write_file(building->cache.context, NOTE, building->cache.note) < 0
		       ? fail_errno(err, "cannot write in %s", building->cache.path)
		       : 0;
}

void cache_close(struct cache *cache)
{
	json_decref(cache->note);
	close_fd(&cache->own);
	close_fd(&cache->bases);
	close_fd(&cache->context);
	close_fd(&cache->all);
}
