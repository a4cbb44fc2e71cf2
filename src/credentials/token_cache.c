#include "credentials/token_cache.h"

#include <sodium.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"

#define CACHE_FILE "tokens.json"
#define LOCK_FILE "tokens.lock"

enum {
	CACHE_VERSION = 1,
	MOST_ENTRIES = 32,
	NONCE_SIZE = crypto_secretbox_NONCEBYTES,
	OVERHEAD = NONCE_SIZE + crypto_secretbox_MACBYTES
};

static void derive_key(const char *grant, uint8_t key[crypto_secretbox_KEYBYTES])
{
	crypto_generichash(key, crypto_secretbox_KEYBYTES, (const uint8_t *)grant, strlen(grant),
			   NULL, 0);
}

const char *tokens_seal(struct arena *arena, const char *grant, const json_t *tokens)
{
	uint8_t key[crypto_secretbox_KEYBYTES];
	auto_free char *text = must_have(json_dumps(tokens, JSON_COMPACT));
	size_t size = OVERHEAD + strlen(text);
	uint8_t *box = arena_alloc(arena, size);
	derive_key(grant, key);
	randombytes_buf(box, NONCE_SIZE);
	crypto_secretbox_easy(box + NONCE_SIZE, (const uint8_t *)text, strlen(text), box, key);
	return sodium_bin2hex(arena_alloc(arena, 2 * size + 1), 2 * size + 1, box, size);
}

json_t *tokens_open(const char *grant, const char *sealed)
{
	auto_arena struct arena arena = { 0 };
	uint8_t key[crypto_secretbox_KEYBYTES];
	size_t size = strlen(sealed) / 2;
	if (!grant || size <= OVERHEAD)
		return NULL;
	uint8_t *box = arena_alloc(&arena, size), *text = arena_alloc(&arena, size);
	derive_key(grant, key);
	if (sodium_hex2bin(box, size, sealed, 2 * size, NULL, NULL, NULL) < 0 ||
	    crypto_secretbox_open_easy(text, box + NONCE_SIZE, size - NONCE_SIZE, box, key) < 0)
		return NULL;
	return json_parse((struct slice){ text, size - OVERHEAD });
}

int tokens_save_to_profile(const char *path, const json_t *tokens, struct error *err)
{
	static const char *const keys[] = { "access_token", "refresh_token", "expires_at" };
	auto_arena struct arena arena = { 0 };
	auto_close int folder = open(path_parent(&arena, path), O_PATH | O_DIRECTORY | O_CLOEXEC);
	json_auto_t *stored = json_read_file(folder, path_name(path));
	array_each(key, keys)
		json_object_set(stored, *key, json_object_get(tokens, *key));
	if (!json_is_object(stored) || json_write_file(folder, path_name(path), stored) < 0)
		return fail_errno(err,
				  "cannot write the profile's new token to %s, so you may have to "
				  "log in again",
				  path);
	return 0;
}

/* A POSIX lock, since a child does not inherit one. */
int token_cache_lock(const struct store *store)
{
	auto_close int fd =
		openat(store->fd, LOCK_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (fd < 0 || fcntl(fd, F_SETLK, &(struct flock){ .l_type = F_WRLCK }) < 0)
		return -1;
	return take_fd(&fd);
}

json_t *token_cache_read(const struct store *store)
{
	json_auto_t *stored = json_read_file(store->fd, CACHE_FILE);
	json_t *entries = json_array();
	if (json_get_int(stored, "v") != CACHE_VERSION)
		return entries;
	json_each(entry, json_object_get(stored, "tokens"))
		if (json_get_int(entry, "expires_at") > wall_clock_ms() / 1000 &&
		    json_array_size(entries) < MOST_ENTRIES)
			json_push(entries, json_incref(entry));
	return entries;
}

int token_cache_add(const struct store *store, const json_t *entry, struct error *err)
{
	json_auto_t *stored = json_pack("{sis[O]}", "v", CACHE_VERSION, "tokens", entry);
	json_auto_t *older = token_cache_read(store);
	json_array_extend(json_object_get(stored, "tokens"), older);
	if (json_write_file(store->fd, CACHE_FILE, stored) < 0)
		return fail_errno(err, "cannot keep the model's token for other runs in %s",
				  store->path);
	return 0;
}
