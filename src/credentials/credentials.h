/*
 * Finds the host's credentials, for cordon-broker. Each is an object with a kind, the host that it
 * is for, and `secrets`, a list of all in it that must stay outside:
 *   header       header, value; oauth and more_headers where they apply
 *   sigv4        key_id, secret, token, region
 *   federation   grant
 *   profile      access_token, expires_at, file; grant if it can be refreshed
 *   google       account, project, place, and either key and key_id, or for federation audience,
 *                subject_type, exchange, impersonation, and subject_token or source and field
 * `renews` says that another can be had. No message here repeats a secret.
 *
 * The supervisor gets only a description: the keys that are no secret, the `hashes` of the secrets
 * for the redactor, and the names of the `variables` that hold them.
 */
#pragma once

#include "credentials/description.h"

struct search {
	struct arena *arena;
	string_list files;         /* that were read */
	const char *replaced_file; /* one that its issuer replaces now and then, or NULL */
	struct error *err;
};

#define SPACE_AROUND_SECRET " \t\r\n"

/* Runs the job in a child process, and returns its array or object, or NULL with its error. */
json_t *in_credential_reader(json_t *(*job)(struct search *search, void *user), void *user,
			     struct error *err);

/* The rest is for such a job. */
json_t *credential_describe(const json_t *credential);
/* The supervisor's reading of a list of those. */
credential_list descriptions_from_json(struct arena *arena, const json_t *list);
json_t *credential_of_route(struct search *search, const struct policy *policy, size_t route);
/* Fails if it is no longer the one that was described. */
json_t *credential_read_again(struct search *search, const struct policy *policy, size_t route,
			      const struct credential_description *description);
int credential_save_tokens(const json_t *credential, const json_t *tokens, struct error *err);

/* For the providers' own files. Each finder returns NULL with an error. */
json_t *credential_for_anthropic(struct search *search, const struct policy *policy);
json_t *credential_for_bedrock(struct search *search);
json_t *credential_for_vertex(struct search *search);
const char *variable(const char *name); /* NULL if it is unset or empty */
const char *first_variable(const char *const *names);
/* The folder in that variable, or else the one below the home. NULL without either. */
const char *settings_place(struct arena *arena, const char *name, const char *below_home);
const char *read_credential_file(struct search *search, const char *path);
json_t *read_credential_json(struct search *search, const char *path);
/* Without the space around it. origin names it for the error. */
const char *sound_secret(struct search *search, const char *text, const char *origin);
json_t *header_credential(struct search *search, const char *header, const char *prefix,
			  const char *variable_name);
/* Passes the variable's value on as that header, if it is set. */
bool add_more_header(struct search *search, json_t *credential, const char *header,
		     const char *value);
bool matches_wholly(const char *text, const char *expression);
#define no_credential(search, ...) (error_format((search)->err, 0, __VA_ARGS__), NULL)
