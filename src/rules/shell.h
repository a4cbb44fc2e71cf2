/* A line of shell as its simple commands, which cordon-parser finds without running anything. */
#pragma once

#include "base/error.h"
#include "rules/words.h"

enum {
	SHELL_MAX_DEPTH = 32,
	SHELL_MAX_COMMANDS = 2048
};

struct shell_command {
	word_list assignments, words;
	word_list inputs;     /* files after < */
	bool writes;          /* it redirects into a file */
	bool follows_success; /* it runs only if the command before it succeeded, in this shell */
	bool may_not_count;   /* what follows it with && can run without its effect */
	bool repeats;         /* it is in a loop or a function */
};

struct shell_line {
	VEC(struct shell_command) commands; /* as many as could be made out, even with unseen set */
	const char *unseen; /* the first construct that could hide a command, or NULL */
	bool too_deep, too_long;
};

int shell_split(struct arena *arena, const char *text, const char *home, struct shell_line *line,
		struct error *err);
