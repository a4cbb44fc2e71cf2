/* The host's files behind a Compose file. It comes with the task, so no link is followed. */
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "compose/compose.h"
#include "compose/sources.h"

static int read_host_file(void *user, const char *path, struct buf *out, struct error *err)
{
	auto_close int fd = open_source(path, S_IFREG, err);
	if (fd < 0)
		return -1;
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
	struct compose_input input = {
		.name = file,
		.path = path_clean(arena, path_real_so_far(arena, *folder ? folder : "/"),
				   path_name(file)),
		.variables = given_variables(arena, terms),
		.granted = terms->workspace.path ? path_real_so_far(arena, terms->workspace.path)
						 : NULL,
		.read = read_host_file
	};
	project_read(arena, &input, project);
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

int compose_report(struct arena *arena, const struct project *project, struct error *err)
{
	const finding_list *refusals = &project->refusals;
	string_list keys = { 0 };
	if (refusals->len == 1)
		return fail(err, "%s", finding_line(arena, refusals->at));
	vec_each(finding, refusals->len ? refusals : &project->notices)
		say("%s", finding_line(arena, finding));
	vec_each(refusal, refusals)
		if (*refusal->key)
			list_add_once(arena, &keys, refusal->key);
	if (!refusals->len)
		return 0;
	return fail(err, "%s is refused in %zu places, for %s", project->name,
		    refusals->len + project->unlisted, text_list(arena, &keys, "its form"));
}
