/* The words of a command, of which some may be known only once it runs. */
#pragma once

#include "base/arena.h"

struct word {
	const char *text;
	bool unknown; /* it could become any words; text is then as it was written */
};
typedef VEC(struct word) word_list;

/* A view of the words from the one at first on. It must not be added to. */
word_list words_from(const word_list *words, size_t first);
bool words_have_unknown(const word_list *words);
const char *words_joined(struct arena *arena, const word_list *words);
/* Whether text is in a list with spaces between its items. An item may end in a star. */
bool is_among(const char *text, const char *list);
bool has_word(const word_list *words, const char *list);
