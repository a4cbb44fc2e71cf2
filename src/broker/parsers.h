/* What the broker reads from inside and from upstream. None of this does any I/O. */
#pragma once

#include "base/base64.h"
#include "base/error.h"
#include "base/json.h"
#include "policy/services.h"

/* target.c */
struct target_parts {
	const char *path;    /* as it is sent */
	const char *decoded; /* as it is judged */
	const char *query;   /* NULL for none */
};
/* Refuses what two servers could read as different paths. A model's id may hold %2F. */
int target_parse(struct arena *arena, struct slice text, bool allows_encoded_slash,
		 struct target_parts *target, struct error *err);
/* Of a query, or a body in the same form. */
bool form_overrides_method(struct slice form);

/* tree.c. Every number becomes a real, and half a surrogate pair U+FFFD. */
/* NULL unless it is JSON with no repeated key, whose tree has a bounded size. */
json_t *body_parse(struct slice body, struct error *err);
/* Takes any key, number and bytes, so that nothing which a model writes can hide the usage. */
json_t *reply_parse(struct slice reply);

/* body.c */
/* The amount as text, or NULL if it is missing or could be read in two ways. */
json_t *body_amount(const json_t *body, const char *pointer);
/* "OLD NEW REF" for each ref that a git push would change, or NULL. */
json_t *body_pushed_refs(struct slice body);

/* providers.c */
struct inference {
	const char *model;
	bool is_turn;
	bool is_chat; /* a stream of it states its usage only when asked to */
};
/* place is Vertex's "projects/P/locations/R". The model is filled in where the path names it. */
int provider_admit(struct arena *arena, enum provider provider, const char *place,
		   const char *method, const struct target_parts *target,
		   struct inference *inference, struct error *err);
json_t *refusal_body(int status, const char *message);

/* screen.c */
struct screening {
	enum provider provider;
	const json_t *hosted_tools;
	bool limits_models;
};
/* Refuses a body that would make the provider act, and finds the model in it. */
int screen_body(struct arena *arena, const struct screening *screening, const json_t *body,
		struct inference *inference, struct error *err);

/* meter.c */
enum reply_form {
	REPLY_PLAIN,
	REPLY_EVENTS, /* server-sent */
	REPLY_FRAMES  /* AWS's event stream */
};
struct meter {
	enum reply_form form;
	bool hides_usage; /* the chunk that states it was not the caller's idea */
	bool is_skipping, has_input, is_final;
	struct buf pending;
	uint64_t input, cache_written, cache_read, output, more_input, more_output;
};
/* Adds to out what is to be passed on now. */
void meter_feed(struct meter *meter, struct slice bytes, struct buf *out);
/* Also frees it. */
void meter_end(struct meter *meter, struct buf *out);

/* scrub.c */
struct secrets {
	struct arena arena;
	string_list forms;
	size_t longest;
	bool may_hold[256]; /* bytes that a secret could be made of */
};
void secrets_learn(struct secrets *secrets, const char *secret);
void secrets_overwrite(const struct secrets *secrets, char *bytes, size_t len);
/* How much at the end must wait for what follows. It tells nothing of the secrets' content. */
size_t secrets_undecided(const struct secrets *secrets, struct slice bytes);

/* With all but the unreserved characters escaped, and those in kept. */
const char *percent_encoded(struct arena *arena, const char *text, const char *kept);
