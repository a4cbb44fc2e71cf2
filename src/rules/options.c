#include "rules/options.h"

#include "base/text.h"

/* The item of the spec that has the spelling or, failing that, a longer one that starts so. */
static const char *find_item(const char *spec, const char *name, size_t len, bool is_long)
{
	const char *item = spec, *longer = NULL;
	for (const char *at = spec; *at && len;) {
		size_t size = strcspn(at, "|=? ");
		if (size >= len && (size > 1) == is_long && *at != '@' &&
		    memcmp(at, name, len) == 0) {
			if (size == len)
				return item;
			longer = longer ? longer : item;
		}
		at += size + strspn(at + size, "|=? ");
		item = at[-1] == ' ' ? at : item;
	}
	return longer;
}

/* Reads one word of options. next is the word after it, or NULL. Returns whether that was used. */
static bool read_option_word(struct arena *arena, struct word word, const struct word *next,
			     const char *spec, struct arguments *out)
{
	bool is_long = word.text[1] == '-';
	for (const char *at = word.text + 1 + is_long; *at;) {
		size_t len = is_long ? strcspn(at, "=") : 1;
		const char *item = find_item(spec, at, len, is_long);
		const char *kind = item ? item + strcspn(item, "=? ") : "";
		struct flag flag = { item ? arena_strndup(arena, item, strcspn(item, "|=? "))
					  : "?" };
		at += len;
		bool is_attached = *at && (is_long || *kind == '=' || *kind == '?');
		bool uses_next = !is_attached && *kind == '=';
		if (is_attached)
			flag.value = (struct word){ at + is_long, word.unknown };
		else if (uses_next)
			flag.value = next ? *next : (struct word){ "" };
		vec_push(arena, &out->flags, flag);
		if (flag.value.text)
			return uses_next && next;
	}
	return false;
}

struct arguments read_options(struct arena *arena, const word_list *words, const char *spec,
			      enum option_order order)
{
	struct arguments out = { 0 };
	bool is_open = true;
	for (size_t i = 1; i < words->len; i++) {
		struct word word = words->at[i];
		if (is_open && text_equal(word.text, "--")) {
			is_open = false;
		} else if (is_open && word.text[0] == '-' && word.text[1]) {
			i += read_option_word(arena, word,
					      i + 1 < words->len ? &words->at[i + 1] : NULL, spec,
					      &out);
		} else {
			vec_push(arena, &out.operands, word);
			is_open &= order == OPTIONS_ANYWHERE;
		}
	}
	return out;
}

const struct flag *flag_among(const struct arguments *arguments, const char *names)
{
	for (size_t i = arguments->flags.len; i-- > 0;)
		if (is_among(arguments->flags.at[i].name, names))
			return &arguments->flags.at[i];
	return NULL;
}
