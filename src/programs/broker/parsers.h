/* What the broker reads from inside and from upstream. None of this does any I/O. */
#pragma once

#include <strings.h>

#include "base/base64.h"
#include "base/error.h"
#include "base/json.h"
#include "programs/broker/json/value.h"
#include "providers/provider.h"

/* target.c */
struct target_parts {
	const char *path;    /* as it is sent */
	const char *decoded; /* as it is evaluated. An encoded slash stays %2F. */
	const char *query;   /* NULL for none */
};
/* Refuses what two servers could read as different paths, but for %2F. */
int target_parse(struct arena *arena, struct slice text, struct target_parts *target,
		 struct error *err);

/* override.c */
/* Of a query, or a body in the same form. */
bool form_overrides_method(struct slice form);
/* type and encoding are the Content-Type and the Content-Encoding, or "". */
int body_check_override(const char *type, const char *encoding, struct slice body,
			struct error *err);

/* body.c */
enum {
	MOST_PUSHED_REFS = 20000,
	MOST_MODELS = 64 /* that one body names */
};
/* In any case. Most differ at once, which saves the call. */
static inline bool is_word(const char *word, const char *other)
{
	return (word[0] | 0x20) == (other[0] | 0x20) && strcasecmp(word, other) == 0;
}
/* Whether it is one of the words, in any case. A space parts them. */
bool is_word_of(const char *word, const char *words);
/* NULL if it is missing, or is also there in another case, which some servers would take. */
const struct value *only_member(const struct value *parent, const char *name);
/* Adds to out a chat request that asks for its stream's usage, and has no other byte changed.
 * body is the text's root: an object with members, whose stream_options are absent, null or an
 * object. */
void body_ask_for_usage(struct slice text, const struct value *body, struct buf *out);
/* The amount as text, or NULL if it is missing or could be read in two ways. */
json_t *body_amount(const struct value *body, const char *pointer);
/* "OLD NEW REF" for each ref that a git push would change, or NULL. */
json_t *body_pushed_refs(struct slice body);

/* pack.c. Lines for a person about the commits that a git push carries. */
json_t *pack_commits(struct slice body);

/* endpoints.c */
struct cost {
	uint64_t output, samples; /* as the body limits them, or 0 */
	uint64_t prompts;         /* of a completion that has a list of them, or 0 */
	uint64_t unseen_input;    /* that the body's size does not show */
	bool is_open_ended;       /* the provider adds input of any size */
};
struct inference {
	const char *model;
	const char *query;        /* as it is to be sent, or NULL */
	string_list other_models; /* that tools and fallbacks name */
	struct cost cost;
	bool is_turn, has_no_output;
	bool is_listing; /* of models, with no body */
	enum api api;    /* the body's form, whoever serves it */
	bool is_chat;    /* a stream of it states its usage only when asked to */
	bool is_for_second_host;
};
/* place is the credential's. The model is filled in where the path names it. */
int provider_admit(struct arena *arena, const struct provider *provider, const char *place,
		   const char *method, const struct target_parts *target,
		   struct inference *inference, struct error *err);
json_t *refusal_body(int status, const char *message);

/* vet.c */
struct vetting {
	const struct provider *provider;
	string_list hosted_tools;
	bool limits_models;
	const json_t *reply_ids; /* see struct meter */
};
/* Refuses a body that would make the provider act, and finds its models and its cost. Each message
 * is vetted as soon as it is read, and forgotten, so `rest` gets all but the conversation. */
int vet_body(struct arena *arena, const struct vetting *vetting, struct slice body,
	     struct marks *rest, struct inference *inference, struct error *err);

/* vet_keys.c */
enum key_check {
	CHECK_NOTHING,
	CHECK_TOOLS,
	CHECK_TOOL,
	CHECK_TOOL_REFERENCE,
	CHECK_TYPE,
	CHECK_MODEL,
	CHECK_MODELS,
	CHECK_FALLBACKS,
	CHECK_REPLY_ID,
	CHECK_MESSAGE_ID,
	CHECK_ITEM_ID,
	CHECK_SOURCE,
	CHECK_URL
};
/* Where a key holds the caller's own data, or the provider's earlier words. */
enum key_data {
	DATA_NOWHERE,
	DATA_ANYWHERE,
	DATA_AT_TOP,
	DATA_BELOW_TOP,
	DATA_DEEP,
	DATA_SCHEMA,
	DATA_IN_TOOL_USE,
	DATA_IN_CODE_OUTPUT,
	DATA_IN_FILE_SEARCH
};
enum key_cost {
	COST_NOTHING,
	COST_OUTPUT,
	COST_SAMPLES,
	COST_PROMPTS,
	COST_IMAGE,
	COST_BY_TYPE,
	COST_OPEN_ENDED
};
struct key_rule {
	const char *name;
	const char *word; /* that it needs in model.hosted_tools wherever it stands, or NULL */
	enum key_check check;
	enum key_data data;
	enum key_cost cost;
};
/* A key that means nothing has an empty rule. */
const struct key_rule *key_rule_of(const struct value *member);

/* hosted_tools.c. Fails unless model.hosted_tools has the word. */
int vet_require(const struct vetting *vetting, const char *word, struct error *err);

/* vet_gemini.c: the part of vet_body for that form. The value is the body, with a NULL key, or an
 * item of the list with that key. */
int vet_gemini(struct arena *arena, const struct vetting *vetting, const char *key,
	       const struct value *value, struct inference *inference, struct error *err);

/* cost.c. vet_body calls the first two. */
void cost_add_tool(struct cost *cost, const char *type);
void cost_add_member(struct cost *cost, enum key_cost kind, const struct value *value, int depth);
uint64_t cost_output_bound(const struct inference *inference); /* a part of the next */
uint64_t cost_bound(const struct inference *inference, size_t body_len);

/* meter.c */
enum reply_form {
	REPLY_PLAIN,
	REPLY_EVENTS, /* server-sent */
	REPLY_FRAMES  /* AWS's event stream */
};
struct counts {
	uint64_t input, cache_written, cache_read, output;
	uint64_t read_within, written_within; /* where the input's count includes the cache's */
};
struct tokens {
	uint64_t input, output;
	uint64_t cache_read, cache_written; /* these are parts of the input */
};
struct meter {
	enum reply_form form;
	bool hides_usage; /* the chunk that states it was not the caller's idea */
	bool is_skipping, has_input, has_header_counts, is_final;
	bool has_error;        /* an event says that the reply broke off */
	bool is_about_account; /* the reply speaks of the account's key, balance or quota */
	struct buf pending;
	json_t *reply_ids; /* its keys get the ids of the reply and its items; or NULL */
	struct counts stated, by_provider; /* in `usage`, and in a provider's own way */
	struct tokens attempts, side_work; /* the sums of usage.iterations */
};
void meter_take_header(struct meter *meter, const char *name, const char *value);
/* All that the reply has stated so far. */
struct tokens meter_total(const struct meter *meter);
/* Adds to out what is to be passed on now. */
void meter_feed(struct meter *meter, struct slice bytes, struct buf *out);
/* Also frees it. */
void meter_end(struct meter *meter, struct buf *out);

/* secrets.c */
enum {
	SECRET_FILTER_BITS = 1 << 18
};
struct secret_form {
	const char *text;
	size_t len, public_len;
	/* A part is masked if it has this many bytes, and the second many after the public ones. */
	size_t shortest_part, least_private; /* 0 if only the whole is */
};
struct secrets {
	struct arena arena;
	VEC(struct secret_form) forms;
	size_t longest, stride;
	bool may_hold[256];                     /* bytes that a secret could be made of */
	uint8_t filter[SECRET_FILTER_BITS / 8]; /* hashes of the forms' pieces of 8 bytes */
};
void secrets_learn(struct secrets *secrets, const char *secret);
void secrets_overwrite(const struct secrets *secrets, char *bytes, size_t len);
/* Overwrites out wherever text has the secret. */
void mask_whole(const char *secret, struct slice text, char *out);
/* With all but the unreserved characters escaped, and those in kept. */
const char *percent_encoded(struct arena *arena, const char *text, const char *kept);

/* scrub.c. signature is a secret of one call alone, or NULL. */
struct scrubber {
	struct buf held; /* as it came. Add the reply's next bytes here. */
	size_t passed;   /* at its start, kept since a secret may have begun in them */
};
void scrub_text(const struct secrets *secrets, const char *signature, char *bytes, size_t len);
/* Fills the empty out with what may be passed on now. */
void scrub_take(struct scrubber *scrubber, const struct secrets *secrets, const char *signature,
		bool takes_all, struct buf *out);
