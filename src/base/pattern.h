/*
 * Path patterns in the manner of .gitignore: a bare name matches at any depth, a pattern with a
 * slash starts at the root, a component of two stars stands for any number of folders, and a
 * trailing slash matches folders only. Case is ignored, since some file systems ignore it.
 */
#pragma once

#include "base/arena.h"
#include "base/error.h"

#define PATTERN_WILDCARDS "*?[]\\"

enum {
	PATTERN_MAX_LEN = 1024,
	PATTERN_MAX_PARTS = 63,
	PATTERN_MAX_ALTERNATIVES = 256
};

struct pattern {
	const char *text;
	string_list parts;
	bool by_name;     /* only the last component matters */
	bool folder_only; /* ended in a slash */
	bool literal;     /* starts at the root and has no wildcard */
	/* How a matching name must begin and end, or 0. This rejects nearly every name at once. */
	char first, last;
};
typedef VEC(struct pattern) pattern_list;

int pattern_compile(struct arena *arena, const char *text, struct pattern *out, struct error *err);
/* Appends each text that the braces stand for, as a shell would: a.{b,c} is a.b and a.c. */
int pattern_expand(struct arena *arena, const char *text, string_list *texts, struct error *err);
/* Compiles each of those. */
int patterns_add(struct arena *arena, pattern_list *patterns, const char *text, struct error *err);
/* A pattern that matches just this text. */
const char *pattern_escape(struct arena *arena, const char *text);

/* A relative path, split once for matching against many patterns. */
struct subject {
	const char *path, *name;
	char first, last;
	bool is_folder;
};
struct subject subject_of(const char *path, bool is_folder);

bool pattern_matches(const struct pattern *pattern, const struct subject *subject);
const struct pattern *patterns_match(const pattern_list *patterns, const struct subject *subject);
/* Whether a pattern spells out a way through this folder to something below it. */
bool patterns_lead_through(const pattern_list *patterns, const char *folder);
