/* Ties an approval to the program, capabilities and scripts that a person was shown. */
#include <sodium.h>

#include "base/text.h"
#include "rules/evaluation.h"

static void add_text(crypto_generichash_state *state, const char *text)
{
	crypto_generichash_update(state, (const uint8_t *)text, strlen(text) + 1);
}

static bool add_content(crypto_generichash_state *state, int fd, uint64_t *allowance)
{
	uint8_t block[16384];
	uint64_t size = 0;
	ssize_t got;
	while ((got = read(fd, block, sizeof block)) > 0 && (size += (size_t)got) <= *allowance)
		crypto_generichash_update(state, block, (size_t)got);
	crypto_generichash_update(state, (const uint8_t *)&size, sizeof size);
	*allowance -= got ? *allowance : size;
	return got == 0;
}

static bool add_file(struct arena *arena, const struct inside *inside, const char *path,
		     crypto_generichash_state *state, uint64_t *allowance)
{
	struct destination end = inside_follow(arena, inside, "/", path);
	if (!end.path)
		return false;
	add_text(state, arena_printf(arena, "%o %s", end.st.st_mode & S_IFMT, end.path));
	if (!end.st.st_mode || S_ISDIR(end.st.st_mode))
		return true;
	auto_close int fd = inside_open_regular(inside, end.path, MAX_SCRIPT_BYTES);
	return fd >= 0 && add_content(state, fd, allowance);
}

const char *decision_fingerprint(struct arena *arena, const struct inside *inside,
				 const struct decision *decision)
{
	static uint64_t failures;
	crypto_generichash_state state;
	uint8_t digest[crypto_generichash_BYTES];
	uint64_t allowance = MAX_SCRIPT_BYTES;
	const char *real =
		decision->program ? inside_resolve(arena, inside, "/", decision->program) : NULL;
	crypto_generichash_init(&state, NULL, 0, sizeof digest);
	add_text(&state, decision->program ? decision->program : "");
	add_text(&state, real ? real : "");
	vec_each(required, &decision->required)
		add_text(&state,
			 arena_printf(arena, "%s %d %s %s", required->capability, required->verdict,
				      required->has_amount ? decimal_format(required->amount).text
							   : "-",
				      required->target));
	/* What cannot be read cannot be shown to be the same, so it equals no other fingerprint. */
	vec_each(script, &decision->scripts)
		if (!add_file(arena, inside, *script, &state, &allowance))
			return arena_printf(arena, "unreadable-%llu",
					    (unsigned long long)++failures);
	crypto_generichash_final(&state, digest, sizeof digest);
	size_t size = 2 * sizeof digest + 1;
	return sodium_bin2hex(arena_alloc(arena, size), size, digest, sizeof digest);
}

void refuse_unreadable_scripts(struct evaluation *evaluation)
{
	uint64_t total = 0;
	vec_each(script, &evaluation->decision.scripts) {
		struct destination end =
			inside_follow(evaluation->arena, evaluation->inside, "/", *script);
		if (end.path && (!end.st.st_mode || S_ISDIR(end.st.st_mode)))
			continue;
		auto_close int fd = end.path ? inside_open_regular(evaluation->inside, end.path,
								   MAX_SCRIPT_BYTES)
					     : -1;
		total += (uint64_t)end.st.st_size;
		if (fd >= 0 && total <= MAX_SCRIPT_BYTES)
			continue;
		decision_deny(
			&evaluation->decision, evaluation->decision.required.at,
			arena_printf(
				evaluation->arena,
				"it needs approval, which cannot be tied to the content of %s: "
				"scripts must be readable regular files, of at most %s together",
				*script, format_size(MAX_SCRIPT_BYTES).text));
		return;
	}
}
