#include "credentials/reader.h"

#include <sodium.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "policy/decide.h"
#include "providers/provider.h"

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
	if (child < 0)
		return fail_null_errno(err, "cannot start a process to read the credentials");
	while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
		continue;
	json_auto_t *result =
		lseek(answer, 0, SEEK_SET) < 0 || read_all(answer, 16 * MIB, &text) < 0
			? NULL
			: json_loadb(buf_text(&text), text.len, JSON_DECODE_ANY, NULL);
	if (result && !json_is_string(result))
		return json_incref(result);
	return fail_null(err, "%s",
			 result ? json_string_value(result)
				: "the process that reads the credentials died");
}

static bool holds_secret(const char *value, const char *secret)
{
	const char *found = strstr(value, secret);
	return found &&
	       (strlen(secret) >= SHORTEST_SOUGHT ||
		(found == value + strspn(value, SPACE_AROUND_SECRET) &&
		 !found[strlen(secret) + strspn(found + strlen(secret), SPACE_AROUND_SECRET)]));
}

json_t *credential_describe(struct arena *arena, const struct credential *credential)
{
	struct credential_description about = credential->about;
	vec_each(secret, &credential->secrets) {
		vec_push(arena, &about.hashes, secret_hash_to_text(arena, *secret));
		for (char **entry = environ; *entry; entry++) {
			const char *equals = strchr(*entry, '=');
			if (equals && holds_secret(equals + 1, *secret))
				vec_push(arena, &about.variables,
					 arena_strndup(arena, *entry, (size_t)(equals - *entry)));
		}
	}
	return json_from_struct(description_members, &about);
}

credential_list descriptions_from_json(struct arena *arena, const json_t *list)
{
	credential_list descriptions = { 0 };
	for (size_t i = 0; i < json_array_size(list); i++) {
		vec_push(arena, &descriptions, (struct credential_description){ 0 });
		json_to_struct(arena, description_members, json_array_get(list, i),
			       &descriptions.at[i]);
	}
	return descriptions;
}

static int find_stated(struct search *search, const struct secret_source *stated,
		       struct credential *credential)
{
	struct arena *arena = search->arena;
	if (!stated->header)
		return 0;
	if (stated->from_env && !variable(stated->from_env))
		return fail(search->err, "there is no secret; set %s", stated->from_env);
	const char *secret = stated->from_env
				     ? take_secret(search, credential, variable(stated->from_env),
						   stated->from_env)
				     : take_secret(search, credential,
						   read_credential_file(search, stated->from_file),
						   stated->from_file);
	if (!secret)
		return -1;
	if (stated->basic_user) {
		const char *pair = arena_printf(arena, "%s:%s", stated->basic_user, secret);
		secret = base64_of(arena, slice_of_text(pair), false);
		vec_push(arena, &credential->secrets, secret);
	}
	credential->about.kind = CREDENTIAL_HEADER;
	credential->about.renews = stated->from_file != NULL;
	credential->header = stated->header;
	credential->value =
		arena_printf(arena, "%s%s", stated->basic_user ? "Basic " : stated->prefix, secret);
	return 0;
}

int credential_of_route(struct search *search, const struct policy *policy, size_t route,
			struct credential *credential)
{
	const struct model_policy *model = model_of_route(policy, route);
	const struct service *service = service_of_route(policy, route);
	*credential = (struct credential){ 0 };
	if (!model)
		return service ? find_stated(search, &service->secret, credential) : 0;
	const struct provider *provider = providers[model->provider];
	const char *stored = model->is_login_stored ? read_stored_key(search, model->login) : NULL;
	if (stored)
		setenv(model->login->variable, stored, true);
	search->chosen = model->login ? model->login->variable : NULL;
	search->has_endpoint = model->endpoint.text != NULL;
	if (provider->find)
		return provider->find(search, credential);
	if (find_stated(search, &model->secret, credential) < 0)
		return -1;
	/* The client would send these to its own base URL too. */
	return model->login && text_equal(model->login->variable, "OPENAI_API_KEY")
		       ? add_openai_account(search, credential)
		       : 0;
}

static int check_variables(const struct policy *policy, const struct credential *credential,
			   struct error *err)
{
	vec_each(entry, &policy->env) {
		const char *value = entry->value ? entry->value : getenv(entry->name);
		vec_each(secret, &credential->secrets)
			if (value && strstr(value, *secret))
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
				    "cannot be kept hidden; move it",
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
	for (size_t route = 0; route < route_count(policy); route++) {
		struct credential credential;
		bool is_found = credential_of_route(search, policy, route, &credential) == 0;
		if (!is_found)
			credential = (struct credential){ 0 };
		json_push(all, credential_describe(search->arena, &credential));
		if ((is_found || !finding->are_needed) &&
		    check_variables(policy, &credential, search->err) == 0 &&
		    check_replaced(search, policy) == 0)
			continue;
		const struct model_policy *model = model_of_route(policy, route);
		if (model)
			error_prefix(search->err, "model.provider %s",
				     provider_names[model->provider]);
		else
			error_prefix(search->err, "services.%s",
				     service_of_route(policy, route)->name);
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
	if (prctl(PR_SET_DUMPABLE, 0) < 0)
		return fail_errno(err, "cannot keep other processes from reading the credentials");
	json_auto_t *found =
		in_credential_reader(find_all, &(struct finding){ policy, are_needed }, err);
	json_each(file, json_object_get(found, "files"))
		list_add_once(arena, &policy->credential_files, json_get_path(arena, file, "path"));
	*credentials = descriptions_from_json(arena, json_object_get(found, "routes"));
	return found ? 0 : -1;
}

void credentials_teach_redactor(struct arena *arena, const credential_list *credentials,
				struct redactor *redactor)
{
	struct secret_hash hash;
	vec_each(credential, credentials)
		vec_each(text, &credential->hashes)
			if (secret_hash_from_text(*text, &hash))
				redactor_learn_hash(arena, redactor, &hash);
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
