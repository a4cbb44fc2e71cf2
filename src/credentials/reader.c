/*
 * A credential is only ever read in a short-lived child, which sends it straight to cordon-broker.
 * Wiping it afterwards would miss the copies that libraries and the stack keep.
 */
#include <sodium.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "credentials/credentials.h"
#include "policy/decide.h"
#include "record/secret_hash.h"
#include "wire/broker.h"

enum {
	READER_TIMEOUT_S = 30,
	/* A shorter secret, such as a local server's "none", turns up in PATH by chance. */
	SHORTEST_SOUGHT = 16
};

json_t *in_credential_reader(json_t *(*job)(struct search *search, void *user), void *user,
			     struct error *err)
{
	auto_buf struct buf text = { 0 };
	auto_close int answer = memfd_create("answer", MFD_CLOEXEC);
	pid_t child = answer < 0 ? -1 : fork();
	if (child == 0) {
		struct arena arena = { 0 };
		alarm(READER_TIMEOUT_S);
		json_t *result = job(&(struct search){ .arena = &arena, .err = err }, user);
		json_add_line(&text, result ? result : json_text(err->text));
		_exit(write_all(answer, text.data, text.len) < 0);
	}
	if (child < 0) {
		error_format(err, errno, "cannot start a process to read the credentials");
		return NULL;
	}
	while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
		continue;
	json_auto_t *result =
		lseek(answer, 0, SEEK_SET) < 0 || read_all(answer, 16 * MIB, &text) < 0
			? NULL
			: json_loadb(buf_text(&text), text.len, JSON_DECODE_ANY, NULL);
	if (result && !json_is_string(result))
		return json_incref(result);
	error_format(err, 0, "%s",
		     result ? json_string_value(result)
			    : "the process that reads the credentials died");
	return NULL;
}

static bool holds_secret(const char *value, const char *secret)
{
	const char *found = strstr(value, secret);
	return found &&
	       (strlen(secret) >= SHORTEST_SOUGHT ||
		(found == value + strspn(value, SPACE_AROUND_SECRET) &&
		 !found[strlen(secret) + strspn(found + strlen(secret), SPACE_AROUND_SECRET)]));
}

json_t *credential_describe(const json_t *credential)
{
	static const char *const public[] = { "kind",  "host",    "region", "project",
					      "place", "account", "renews", "is_from_variable" };
	size_t index;
	json_t *secret;
	if (!json_is_object(credential))
		return json_null();
	auto_arena struct arena arena = { 0 };
	json_t *hashes = json_array(), *variables = json_array();
	json_array_foreach(json_object_get(credential, "secrets"), index, secret) {
		json_push(hashes, secret_hash_to_json(json_string_value(secret)));
		for (char **entry = environ; *entry; entry++) {
			const char *equals = strchr(*entry, '=');
			if (equals && holds_secret(equals + 1, json_string_value(secret)))
				json_push(variables,
					  json_text(arena_strndup(&arena, *entry,
								  (size_t)(equals - *entry))));
		}
	}
	json_t *description = json_pack("{soso}", "hashes", hashes, "variables", variables);
	array_each(key, public)
		json_object_set(description, *key, json_object_get(credential, *key));
	return description;
}

static struct credential_description description_from_json(struct arena *arena, const json_t *from)
{
	static const char *const kinds[] = { "",           "header",  "sigv4",
					     "federation", "profile", "google" };
	struct credential_description description = {
		.host = arena_strdup(arena, json_get_text(from, "host")),
		.region = arena_strdup(arena, json_get_text(from, "region")),
		.project = arena_strdup(arena, json_get_text(from, "project")),
		.place = arena_strdup(arena, json_get_text(from, "place")),
		.account = arena_strdup(arena, json_get_text(from, "account")),
		.renews = json_is_true(json_object_get(from, "renews")),
		.is_from_variable = json_is_true(json_object_get(from, "is_from_variable")),
	};
	struct secret_hash hash;
	size_t index;
	json_t *item;
	array_each(kind, kinds)
		if (text_equal(*kind, json_get_text(from, "kind")))
			description.kind = (enum credential_kind)(kind - kinds);
	json_array_foreach(json_object_get(from, "hashes"), index, item)
		if (secret_hash_from_json(item, &hash))
			vec_push(arena, &description.hashes, hash);
	json_array_foreach(json_object_get(from, "variables"), index, item)
		vec_push(arena, &description.variables,
			 arena_strdup(arena, json_string_value(item)));
	return description;
}

credential_list descriptions_from_json(struct arena *arena, const json_t *list)
{
	credential_list descriptions = { 0 };
	for (size_t i = 0; i < json_array_size(list); i++)
		vec_push(arena, &descriptions,
			 description_from_json(arena, json_array_get(list, i)));
	return descriptions;
}

json_t *credential_read_again(struct search *search, const struct policy *policy, size_t route,
			      const struct credential_description *known)
{
	json_auto_t *credential = credential_of_route(search, policy, route);
	if (!credential)
		return NULL;
	struct credential_description now = description_from_json(search->arena, credential);
	if (now.kind != known->kind || !text_equal(now.host, known->host) ||
	    !text_equal(now.account, known->account) || !text_equal(now.place, known->place))
		return no_credential(search, "the credential is now for another account or "
					     "place than was checked at the launch");
	return json_incref(credential);
}

static int check_variables(const struct policy *policy, const json_t *credential, struct error *err)
{
	size_t index;
	json_t *secret;
	vec_each(entry, &policy->env) {
		const char *value = entry->value ? entry->value : getenv(entry->name);
		json_array_foreach(json_object_get(credential, "secrets"), index, secret)
			if (value && strstr(value, json_string_value(secret)))
				return fail(err,
					    "env would take its secret inside, in %s; remove that, "
					    "since the broker adds it",
					    entry->name);
	}
	return 0;
}

/* A file that is replaced loses its guard. */
static int check_replaced(struct search *search, const struct policy *policy)
{
	struct path_rules rules;
	path_rules_init(search->arena, policy, &rules);
	vec_each(root, &rules.roots)
		if (search->replaced_file && path_within(root->path, search->replaced_file))
			return fail(search->err,
				    "%s lies within the grant of %s, and a file that gets replaced "
				    "cannot be "
				    "kept hidden; move it",
				    search->replaced_file, root->path);
	return 0;
}

struct finding {
	const struct policy *policy;
	bool are_needed;
};

static json_t *find_all(struct search *search, void *user)
{
	const struct finding *finding = user;
	const struct policy *policy = finding->policy;
	json_t *all = json_array(), *files = json_array();
	json_auto_t *found = json_pack("{soso}", "routes", all, "files", files);
	for (size_t route = 0; route <= policy->services.len; route++) {
		json_auto_t *credential = credential_of_route(search, policy, route);
		json_push(all, credential_describe(credential));
		if ((credential || !finding->are_needed) &&
		    check_variables(policy, credential, search->err) == 0 &&
		    check_replaced(search, policy) == 0)
			continue;
		if (route == MODEL_ROUTE)
			error_prefix(search->err, "model.provider %s",
				     provider_names[policy->model.provider]);
		else
			error_prefix(search->err, "services.%s",
				     policy->services.at[route - 1].name);
		return NULL;
	}
	vec_each(file, &search->files) {
		json_t *entry = json_object();
		json_put_bytes(entry, "path", *file, strlen(*file));
		json_push(files, entry);
	}
	return json_incref(found);
}

int credentials_find(struct arena *arena, struct policy *policy, bool are_needed,
		     credential_list *credentials, struct error *err)
{
	size_t index;
	json_t *file;
	if (prctl(PR_SET_DUMPABLE, 0) < 0)
		return fail_errno(err, "cannot keep other processes from reading the credentials");
	json_auto_t *found =
		in_credential_reader(find_all, &(struct finding){ policy, are_needed }, err);
	json_array_foreach(json_object_get(found, "files"), index, file)
		list_add_once(arena, &policy->credential_files, json_get_path(arena, file, "path"));
	*credentials = descriptions_from_json(arena, json_object_get(found, "routes"));
	return found ? 0 : -1;
}

void credentials_teach_redactor(struct arena *arena, const credential_list *credentials,
				struct redactor *redactor)
{
	vec_each(credential, credentials)
		vec_each(hash, &credential->hashes)
			redactor_learn_hash(arena, redactor, hash);
}

void credentials_forget(const credential_list *credentials)
{
	vec_each(credential, credentials)
		vec_each(name, &credential->variables) {
			char *value = getenv(*name);
			if (!value)
				continue;
			/* unsetenv alone would leave it in /proc/PID/environ. */
			sodium_memzero(value, strlen(value));
			unsetenv(*name);
		}
}
