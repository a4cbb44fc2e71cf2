/* `cordon code`: `run`, with the defaults that a coding agent needs. What a policy states holds. */
#include "programs/code/command.h"

#include <fnmatch.h>

#include "base/path.h"
#include "base/text.h"
#include "cli/launch.h"
#include "policy/decide.h"
#include "policy/node.h"
#include "programs/code/logins.h"
#include "record/project.h"
#include "workspace/missing.h"

#define USUAL_TIMEOUT "24h"
#define ENVIRONMENT "your environment"

struct coding {
	struct arena *arena;
	struct invocation call; /* with the defaults added to its flags */
	const struct agent_client *client;
	login_list logins;
	const struct node *stated; /* by the policy and the flags */
};

static int find_client(struct coding *coding, struct error *err)
{
	const char *name = coding->call.words.at[0];
	string_list names = { 0 };
	for (const struct agent_client *const *each = attended_clients; *each; each++) {
		vec_push(coding->arena, &names, (*each)->name);
		if (text_equal((*each)->name, name))
			coding->client = *each;
	}
	return coding->client
		       ? 0
		       : fail(err,
			      "'%s' is none of %s; `cordon run --synced --` starts any program",
			      name, text_list(coding->arena, &names, ""));
}

static void add_flag(struct coding *coding, struct override flag)
{
	vec_push(coding->arena, &coding->call.policy.overrides, flag);
}

/* Takes over the value. `origin` is named if it is at fault. */
static void set_default(struct coding *coding, const char *origin, const char *key, json_t *value)
{
	if (!policy_node(coding->stated, key))
		add_flag(coding, (struct override){ OVERRIDE_SET, origin,
						    .value = arena_printf(
							    coding->arena, "%s=%s", key,
							    json_as_text(coding->arena, value)) });
	json_decref(value);
}

static int fail_for_endpoint(const struct coding *coding, const char *provider, struct error *err)
{
	return fail(err,
		    "%s is set to send its %s key to another host than the usual one, so the "
		    "policy must state that provider's endpoint",
		    coding->client->title, provider);
}

/* With an endpoint too, the policy says it all, as under `run`. */
static int complete_model(struct coding *coding, const char *provider, struct error *err)
{
	if (policy_node(coding->stated, "model.endpoint") ||
	    text_equal(provider, provider_names[PROVIDER_compatible]))
		return 0;
	if (logins_find(coding->arena, coding->client, provider, &coding->logins, err) < 0)
		return -1;
	const struct login *login = coding->logins.len ? coding->logins.at[0].login : NULL;
	const char *url = login ? login_endpoint(coding->arena, login) : NULL;
	if (url && login->provider == PROVIDER_openai) {
		if (!text_ends(url, "/v1"))
			return fail_for_endpoint(coding, provider, err);
		url = arena_strndup(coding->arena, url, strlen(url) - strlen("/v1"));
	}
	if (url)
		set_default(coding, ENVIRONMENT, "model.endpoint", json_text(url));
	return 0;
}

static int add_models(struct coding *coding, struct error *err)
{
	const struct node *provider = policy_node(coding->stated, "model.provider");
	if (provider)
		return provider->text ? complete_model(coding, provider->text, err) : 0;
	if (logins_find(coding->arena, coding->client, NULL, &coding->logins, err) < 0)
		return -1;
	if (coding->logins.len > 1 && policy_node(coding->stated, "model.endpoint"))
		return fail(err, "you have keys for several providers, so model.endpoint needs "
				 "model.provider");
	json_auto_t *first = login_to_model(coding->arena, coding->logins.at[0].login);
	json_auto_t *others = json_array();
	json_each_member(key, value, first)
		set_default(coding, ENVIRONMENT, arena_printf(coding->arena, "model.%s", key),
			    json_incref(value));
	if (policy_node(coding->stated, "model.others"))
		coding->logins.len = 1;
	for (size_t i = 1; i < coding->logins.len; i++)
		json_push(others, login_to_model(coding->arena, coding->logins.at[i].login));
	if (json_array_size(others))
		set_default(coding, ENVIRONMENT, "model.others", json_incref(others));
	return 0;
}

static int add_stored_hosts(struct coding *coding, const char *workspace, struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	string_list hosts = { 0 };
	if (open_state(&coding->call, &store, err) < 0 ||
	    project_hosts(coding->arena, &store, path_real_so_far(coding->arena, workspace), &hosts,
			  err) < 0)
		return -1;
	vec_each(host, &hosts)
		add_flag(coding,
			 (struct override){ OVERRIDE_APPEND, "a host that `cordon grants` lists",
					    "network.allow", *host });
	return 0;
}

static void add_instructions(struct coding *coding)
{
	const char *home = path_from_env("HOME"), *name = coding->client->instructions;
	const char *path = home && name ? path_join(coding->arena, home, name) : NULL;
	if (path && access(path, F_OK) == 0)
		add_flag(coding,
			 (struct override){ OVERRIDE_APPEND, "your instructions file", "mounts",
					    arena_printf(coding->arena, "%s:" SANDBOX_HOME "/%s",
							 path, name) });
}

static int add_defaults(struct coding *coding, struct error *err)
{
	struct policy_source *source = &coding->call.policy;
	struct policy terms;
	source->default_trust = trust_names[TRUST_GENERATED];
	source->default_mode = workspace_mode_names[WORKSPACE_SYNCED];
	if (policy_load_terms(coding->arena, source, &terms, err) < 0)
		return -1;
	coding->stated = terms.document;
	set_default(coding, "cordon code", "capabilities." CAPABILITY_UNKNOWN_HOST,
		    json_pack("{ss}", "decision", "ask"));
	add_instructions(coding);
	if (add_stored_hosts(coding, terms.workspace.path ? terms.workspace.path : ".", err) < 0)
		return -1;
	return add_models(coding, err);
}

static int check_policy(const struct coding *coding, const struct policy *policy, struct error *err)
{
	const struct agent_client *client = coding->client;
	if (!policy->workspace.path)
		return fail(err, "`code` works in a project, so the workspace cannot be empty");
	if (policy_rules_on_commands(policy, false))
		return fail(
			err,
			"the policy has rules on commands, and `code` does not see the agent's; "
			"remove `commands` and the built-in capabilities, or use `cordon mcp`");
	if (!client->takes_several && !provider_has_api(provider_of(policy), client->api))
		return fail(err, "%s cannot use model.provider %s", client->title,
			    provider_of(policy)->name);
	for (size_t i = coding->logins.len; i < model_count(policy); i++) {
		const struct model_policy *model = model_at(policy, i);
		for (const struct login *login = client->logins; login->key.variable; login++)
			if (!model->endpoint.text && login->provider == model->provider &&
			    login_endpoint(coding->arena, login))
				return fail_for_endpoint(coding, provider_names[model->provider],
							 err);
	}
	return 0;
}

/* The policy's own value for it holds. */
static void add_variable(struct arena *arena, struct policy *policy, const char *entry)
{
	const char *name = arena_strndup(arena, entry, strcspn(entry, "="));
	if (!vec_any(variable, &policy->env, text_equal(variable->name, name)))
		vec_push(arena, &policy->env,
			 (struct variable){ .name = name, .value = entry + strlen(name) + 1 });
}

static void settle(struct coding *coding, struct policy *policy)
{
	const struct agent_client *client = coding->client;
	struct client_start start = { .needs = &policy->client };
	policy->client.home = client->name;
	policy->cache |= !policy_node(coding->stated, "cache") && !policy_works_on_copies(policy);
	for (size_t i = 0; i < coding->logins.len; i++) {
		struct model_policy *model = i ? &policy->model.others.at[i - 1] : &policy->model;
		model->login = &coding->logins.at[i].login->key;
		model->is_login_stored = coding->logins.at[i].is_stored;
	}
	client->settle(coding->arena, policy, true, &start);
	for (char **entry = environ; *entry && client->model_variables; entry++)
		if (strchr(*entry, '=') &&
		    fnmatch(client->model_variables,
			    arena_strndup(coding->arena, *entry, strcspn(*entry, "=")), 0) == 0)
			vec_push(coding->arena, &start.variables, *entry);
	vec_each(entry, &start.variables)
		add_variable(coding->arena, policy, *entry);
}

static int choose_command(struct coding *coding, struct launching *launching, struct error *err)
{
	const struct agent_client *client = coding->client;
	struct policy *policy = &launching->policy;
	string_list argv = { 0 };
	const char *program =
		policy->image.digest ? client->name : find_on_host(coding->arena, client->name);
	if (!program)
		return fail(err, "%s is not installed: there is no `%s` on the PATH", client->title,
			    client->name);
	policy->client.program = policy->image.digest ? NULL : program;
	vec_push(coding->arena, &argv, program);
	for (char *rest = coding->call.values[OPTION_CONTINUE]
				  ? arena_strdup(coding->arena, client->continue_words)
				  : NULL;
	     rest;)
		vec_push(coding->arena, &argv, strsep(&rest, " "));
	for (size_t i = 1; i < coding->call.words.len; i++)
		vec_push(coding->arena, &argv, coding->call.words.at[i]);
	launching->request.argv = argv;
	return 0;
}

static void say_where_keys_go(const struct launching *launching)
{
	const struct policy *policy = &launching->policy;
	for (size_t i = 0; i < model_count(policy); i++) {
		const struct model_policy *model = model_at(policy, i);
		const char *host =
			model->endpoint.text
				? model->endpoint.host.text
				: launching->request.credentials.at[route_of_model(policy, i)].host;
		if (model->login)
			say("the credential from %s%s stays outside, and goes only to %s",
			    model->is_login_stored ? "~/" : "",
			    model->is_login_stored ? model->login->file : model->login->variable,
			    host);
		else
			say("calls for %s go only to %s", provider_names[model->provider], host);
	}
}

int command_code(const struct invocation *call, struct error *err)
{
	AUTO(launching_close) struct launching launching = NO_LAUNCHING;
	struct coding coding = { call->arena, *call };
	if (find_client(&coding, err) < 0 || add_defaults(&coding, err) < 0 ||
	    launching_load(&coding.call, USUAL_TIMEOUT, &launching, err) < 0 ||
	    check_policy(&coding, &launching.policy, err) < 0 ||
	    choose_command(&coding, &launching, err) < 0)
		return -1;
	settle(&coding, &launching.policy);
	if (launching_find_credentials(&coding.call, &launching, err) < 0)
		return -1;
	say_where_keys_go(&launching);
	int status = launching_run(&coding.call, &launching);
	/* A client's own advice would start it outside. */
	if (status == 0 && isatty(STDOUT_FILENO))
		say("`cordon code %s --continue` goes on from here", coding.client->name);
	return status;
}
