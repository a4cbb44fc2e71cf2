/* Keeps secrets out of the record: values that are known, and the common shapes of tokens. */
#pragma once

#include "policy/policy.h"
#include "record/known.h"
#include "record/secret_hash.h"

#define REDACTED "[redacted]"

struct redactor {
	struct known_values known; /* some point into the environment, which may be wiped */
	VEC(struct secret_hash) hashes;
};

bool is_secret_name(const char *name, size_t len);
/* Learns the host's secret-looking variables, and those that the policy passes or sets. */
void redactor_learn(struct arena *arena, struct redactor *redactor, const struct policy *policy);
/* Whether it passes or sets any of those. */
bool policy_gives_secrets(const struct policy *policy);
/* One that also knows each line of a value, for text that is redacted a line at a time. */
struct redactor redactor_by_lines(struct arena *arena, const struct redactor *redactor);
void redactor_learn_hash(struct arena *arena, struct redactor *redactor,
			 const struct secret_hash *hash);
/* For a program's output: see enum text_kind. The others take text for a command or a setting. */
void redact_bytes(const struct redactor *redactor, struct buf *out, const char *bytes, size_t len);
const char *redact_text(struct arena *arena, const struct redactor *redactor, const char *text);
bool bytes_hold_known_secret(const struct redactor *redactor, const char *bytes, size_t len);
/* Whether a known value is in any string of it. */
bool holds_known_secret(const struct redactor *redactor, json_t *value);
/* The parts of the text that have the shape of a secret. */
string_list secrets_in(struct arena *arena, const char *text);
/* Redacts every string in place. In an array, so is the word after an option like --token. */
void redact_json(const struct redactor *redactor, json_t *value);
/* For JSON from the sandbox: its keys too, and all but a `command` as output. `words` stay. */
void redact_foreign_json(const struct redactor *redactor, const char *const *words, json_t *value);
