/* `cordon grant`, `revoke` and `grants`. */
#include "base/path.h"
#include "base/text.h"
#include "cli/cli.h"
#include "client/call.h"
#include "record/project.h"

static bool is_grant(const struct override *flag)
{
	return flag->kind == OVERRIDE_APPEND;
}

static const char *find_project(const struct invocation *call, struct error *err)
{
	const char *named = call->values[OPTION_WORKSPACE] ? call->values[OPTION_WORKSPACE] : ".";
	const char *project = path_real(call->arena, named);
	return project ? project : fail_null_errno(err, "cannot find the folder %s", named);
}

static int change_stored(const struct invocation *call, const struct override *flag, bool grants,
			 struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	struct net_entry entry = { 0 };
	if (!text_equal(flag->flag, "--allow"))
		return fail(err,
			    "only a host is stored for a project; %s needs a RUN, such as `last`",
			    flag->flag);
	const char *project = find_project(call, err);
	if (!project || net_entry_parse(call->arena, flag->value, READ_AS_GRANT, &entry, err) < 0 ||
	    open_state(call, &store, err) < 0)
		return -1;
	int changed = project_set_host(&store, project, entry.text, grants, err);
	if (changed < 0)
		return -1;
	if (!changed && !grants)
		return fail(err, "%s is not stored for %s; `cordon grants` lists what is",
			    entry.text, project);
	say("%s is %s allowed for %s, from the next `cordon code` on; `cordon %s last --allow %s` "
	    "changes a running one",
	    entry.text, grants ? "always" : "no longer", project, call->command,
	    text_shell_word(call->arena, entry.text));
	return 0;
}

static int change_live(const struct invocation *call, const struct override *flag, bool grants,
		       struct error *err)
{
	AUTO(run_close) struct run run = NO_RUN;
	AUTO(call_close) struct call request = NO_CALL;
	const char *value = flag->value, *here = path_current(call->arena);
	if (text_equal(flag->flag, "--mount")) {
		if (text_ends(value, ":ro"))
			value = arena_strndup(call->arena, value, strlen(value) - strlen(":ro"));
		if (text_ends(value, ":rw") || text_ends(value, ":private") || strstr(value, ":/"))
			return fail(
				err,
				"a running sandbox gets a folder read-only, at a place of cordon's "
				"choosing; any other mount must be given at the start");
		if (read_host_path(call->arena, here ? here : "/", value, &value, err) < 0)
			return -1;
	}
	struct order order = order_of(call->arena, grants ? REQUEST_GRANT : REQUEST_REVOKE,
				      (const char *[]){ flag->flag + 2, value }, 2);
	if (open_live_run(call, call->words.at[0], &run, err) < 0)
		return -1;
	if (call_briefly(&request, &run, &order, err) < 0)
		return explain_failed_call(call->arena, &run, err);
	say("run %s: %s", run.id, json_get_text(request.reply, "said"));
	return 0;
}

static int change(const struct invocation *call, bool grants, struct error *err)
{
	if (!vec_any(flag, &call->policy.overrides, is_grant(flag)))
		return fail(err,
			    "something is missing: cordon %s [RUN] --allow HOST, --publish PORT or "
			    "--mount PATH",
			    call->command);
	vec_each(flag, &call->policy.overrides)
		if (is_grant(flag) &&
		    (call->words.len ? change_live : change_stored)(call, flag, grants, err) < 0)
			return -1;
	return 0;
}

int command_grant(const struct invocation *call, struct error *err)
{
	return change(call, true, err);
}

int command_revoke(const struct invocation *call, struct error *err)
{
	return change(call, false, err);
}

int command_grants(const struct invocation *call, struct error *err)
{
	AUTO(store_close) struct store store = { .fd = -1 };
	const char *project = find_project(call, err);
	string_list hosts = { 0 };
	if (!project || open_state(call, &store, err) < 0 ||
	    project_hosts(call->arena, &store, project, &hosts, err) < 0)
		return -1;
	json_auto_t *answer =
		json_pack("{sisoso}", "v", PROJECT_VERSION, "path", json_text(project), "allow",
			  json_texts(hosts.at, hosts.len));
	if (call->values[OPTION_JSON])
		json_print(answer);
	else if (!hosts.len)
		say("no host is stored for %s", project);
	for (size_t i = 0; i < hosts.len && !call->values[OPTION_JSON]; i++)
		print_line("%s", hosts.at[i]);
	return 0;
}
