#include "rules/words.h"

#include "base/text.h"

word_list words_from(const word_list *words, size_t first)
{
	if (first >= words->len)
		return (word_list){ 0 };
	return (word_list){ words->at + first, words->len - first };
}

bool words_have_unknown(const word_list *words)
{
	return vec_any(word, words, word->unknown);
}

const char *words_joined(struct arena *arena, const word_list *words)
{
	auto_buf struct buf text = { 0 };
	vec_each(word, words)
		buf_printf(&text, "%s%s", word == words->at ? "" : " ", word->text);
	return arena_strdup(arena, buf_text(&text));
}

bool is_among(const char *text, const char *list)
{
	while (list && *list) {
		size_t len = strcspn(list, " ");
		bool is_prefix = len && list[len - 1] == '*';
		if (strncmp(text, list, len - is_prefix) == 0 && (is_prefix || !text[len]))
			return true;
		list += len + (list[len] == ' ');
	}
	return false;
}

bool has_word(const word_list *words, const char *list)
{
	return vec_any(word, words, is_among(word->text, list));
}
