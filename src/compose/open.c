/* The host's files behind a Compose file. It comes with the task, so no link is followed. */
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "compose/compose.h"
#include "compose/sources.h"
#include "policy/decide.h"
#include "policy/node.h"

enum {
	MOST_REMEMBERED = 10000
};

struct reading {
	const struct policy *terms;
	const char *folder;
	struct arena *arena;
	string_list files;
};

/* The built-in secrets do not count, since .env is where Compose has its variables. */
static bool is_hidden(struct arena *arena, const struct reading *reading, const char *path)
{
	static const struct builtin_patterns none;
	struct policy policy = *reading->terms;
	struct path_rules rules;
	if (!policy.workspace.path ||
	    !path_within(path_real_so_far(arena, policy.workspace.path), path))
		policy.workspace.path = reading->folder;
	policy.workspace.at = policy.workspace.path;
	path_rules_init(arena, &policy, &rules);
	rules.builtin = &none;
	return decide_path(arena, &rules, path, false).access == ACCESS_HIDDEN;
}

static bool is_never_touched(struct arena *arena, const struct policy *terms, const char *path)
{
	const struct node *entries = policy_node(terms->document, "task.never_touch");
	string_list paths = { 0 };
	struct error words;
	vec_each(text, &terms->task.never_touch)
		never_touch_paths(arena, entries->origin->base, *text, &paths, &words);
	return vec_any(named, &paths, path_within(path_real_so_far(arena, *named), path));
}

static int read_host_file(void *user, const char *path, struct buf *out, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	struct reading *reading = user;
	auto_close int fd = open_source(path, S_IFREG, err);
	if (fd < 0)
		return -1;
	if (is_hidden(&arena, reading, path) || is_never_touched(&arena, reading->terms, path))
		return fail(
			err,
			"the policy keeps %s from the task, by workspace.hide or task.never_touch",
			path);
	list_add_once(reading->arena, &reading->files, arena_strdup(reading->arena, path));
	if (read_all(fd, COMPOSE_MAX_BYTES, out) == 0)
		return 0;
	return errno == EFBIG ? fail(err, "%s is larger than %s", path,
				     format_size(COMPOSE_MAX_BYTES).text)
			      : fail_errno(err, "cannot read %s", path);
}

/* The host's own value counts only where the operator passes it by name. */
static variable_list given_variables(struct arena *arena, const struct policy *terms)
{
	variable_list given = { 0 };
	vec_each(variable, &terms->env) {
		const char *value = variable->value ? variable->value : getenv(variable->name);
		if (value)
			vec_push(arena, &given, (struct variable){ variable->name, value });
	}
	return given;
}

static int check_build(struct arena *arena, const struct compose_input *input,
		       const struct build *build, struct error *err)
{
	if (!project_may_use(arena, input, build->context))
		return fail(err,
			    "the context %s is outside the file's folder; -w DIR grants a folder "
			    "that holds it",
			    build->context);
	auto_close int context = open_source(build->context, S_IFDIR, err);
	auto_close int dockerfile = context < 0 ? -1 : open_source(build->dockerfile, S_IFREG, err);
	return dockerfile < 0 ? -1 : 0;
}

void compose_open(struct arena *arena, const char *file, const struct policy *terms,
		  bool is_for_building, struct project *project)
{
	const char *folder = path_parent(arena, file), *current = path_current(arena);
	folder = *folder || file[0] == '/' ? folder : ".";
	if (file[0] != '/')
		folder = path_join(arena, current ? current : "/", folder);
	struct reading reading = { terms, .arena = arena };
	struct compose_input input = {
		.name = file,
		.path = path_clean(arena, path_real_so_far(arena, *folder ? folder : "/"),
				   path_name(file)),
		.variables = given_variables(arena, terms),
		.granted = terms->workspace.path ? path_real_so_far(arena, terms->workspace.path)
						 : NULL,
		.read = read_host_file,
		.user = &reading
	};
	reading.folder = path_clean(arena, input.path, "..");
	project_read(arena, &input, project);
	project->files = reading.files;
	check_grants(arena, terms, project);
	vec_each(service, &project->services) {
		struct error err;
		if (is_for_building && service->build.place &&
		    check_build(arena, &input, &service->build, &err) < 0)
			project_refuse(arena, project,
				       (struct finding){ service->build.place, service->name,
							 "build", arena_strdup(arena, err.text) });
	}
}

void compose_notice(const char *text)
{
	static struct arena lasting;
	static string_list said;
	if (list_has(&said, text))
		return;
	if (said.len < MOST_REMEMBERED)
		vec_push(&lasting, &said, arena_strdup(&lasting, text));
	say("%s", text);
}

int compose_report(struct arena *arena, const struct project *project, struct error *err)
{
	const finding_list *refusals = &project->refusals;
	string_list keys = { 0 };
	if (refusals->len == 1)
		return fail(err, "%s", finding_line(arena, refusals->at));
	vec_each(finding, refusals->len ? refusals : &project->notices)
		compose_notice(finding_line(arena, finding));
	vec_each(refusal, refusals)
		if (*refusal->key)
			list_add_once(arena, &keys, refusal->key);
	if (!refusals->len)
		return 0;
	return fail(err, "%s is refused in %zu places, for %s", project->name,
		    refusals->len + project->unlisted, text_list(arena, &keys, "its form"));
}
