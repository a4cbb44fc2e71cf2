/* Putting an approval to the person at a terminal. */
#pragma once

#include "base/json.h"

struct prompt {
	int terminal; /* -1 while no question is open */
	int64_t heeded_from;
};
#define NO_PROMPT ((struct prompt){ .terminal = -1 })

enum prompt_answer {
	PROMPT_NONE,
	PROMPT_YES,
	PROMPT_NO
};

/* Appends the whole request, escaped, a field on each line. */
void approval_add_text(struct buf *out, const json_t *approval);
/* Quoted for a shell. Escapes occur only within $'...', where a backslash itself is doubled. */
const char *approval_word(struct arena *arena, const char *word);
/* One line that says how to answer from elsewhere. */
const char *approval_hint(struct arena *arena, const json_t *approval);

/* False without a terminal that is this job's to read, or for a request too long for a screen. */
bool prompt_open(struct prompt *prompt, const json_t *approval);
/* When prompt->terminal is readable. An answer, or the terminal's end, closes the prompt. */
enum prompt_answer prompt_read(struct prompt *prompt);
/* For a question that was settled in another way. */
void prompt_withdraw(struct prompt *prompt);
