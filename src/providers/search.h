/* For finding a credential on the host. No message may repeat a secret. */
#pragma once

#include "base/error.h"
#include "policy/services.h"
#include "providers/credential.h"

struct search {
	struct arena *arena;
	bool has_endpoint;  /* model.endpoint replaces the provider's host */
	const char *chosen; /* of several variables that could hold a key, the one that does */
	string_list files;  /* that were read */
	const char *replaced_file; /* one that its issuer replaces now and then, or NULL */
	struct error *err;
};

#define SPACE_AROUND_SECRET " \t\r\n"

const char *variable(const char *name); /* NULL if it is unset or empty */
#define first_variable(...) first_variable_of((const char *const[]){ __VA_ARGS__, NULL })
const char *first_variable_of(const char *const *names);
/* The path in that variable, or else the one below the home. NULL without either. */
const char *settings_place(struct arena *arena, const char *name, const char *below_home);
/* A copy of the object's text under that key, or NULL if it is missing or empty. */
const char *text_in(struct search *search, const json_t *object, const char *key);
bool matches_wholly(const char *text, const char *expression);

/* The key, or NULL if the file has none. */
const char *read_stored_key(struct search *search, const struct stored_key *stored);

/* These return NULL or -1 with an error. */
const char *read_credential_file(struct search *search, const char *path);
json_t *read_credential_json(struct search *search, const char *path);
/* Checks the text, and adds it to the secrets without the space around it. origin names it for the
 * error. With NULL text, an earlier error stands. */
const char *take_secret(struct search *search, struct credential *credential, const char *text,
			const char *origin);
/* The header is to hold the prefix and then the variable's value. */
int header_from_variable(struct search *search, struct credential *credential, const char *header,
			 const char *prefix, const char *name);
/* Does nothing if the value is NULL. */
int add_more_header(struct search *search, struct credential *credential, const char *header,
		    const char *value);
/* openai.c. The organisation and the project that go with OPENAI_API_KEY. */
int add_openai_account(struct search *search, struct credential *credential);
