/* The patterns of .dockerignore. */
#pragma once

#include "base/arena.h"

enum {
	IGNORE_MAX_RULES = 1024,
	IGNORE_MAX_PARTS = 63
};

struct ignore_rule {
	string_list parts;
	bool is_exception;
};
typedef VEC(struct ignore_rule) ignore_list;

/* Gives no rules for a text that it might misread, since to ignore too little is safe. */
ignore_list ignore_parse(struct arena *arena, const char *text);
/* path is relative to the context. */
bool is_ignored(const ignore_list *rules, const char *path);
