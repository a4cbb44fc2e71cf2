#include "client/git_sandbox.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/text.h"
#include "base/units.h"
#include "client/supervisor.h"
#include "runtime/runtime.h"
#include "workspace/view/stage.h"

#define PREAMBLE \
	"set -e; export LC_ALL=C GIT_OPTIONAL_LOCKS=0\n" \
	"command -v git >/dev/null || { echo 'git is not installed below /usr' >&2; exit 1; }\n" \
	"git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor=false \"$@\"; }\n"

static void override(struct arena *arena, struct policy_source *source, const char *key,
		     const char *value)
{
	vec_push(arena, &source->overrides,
		 (struct override){ OVERRIDE_TEXT, "the run's record", key,
				    arena_strdup(arena, value) });
}

/* A listing runs no filter, and so none of the run's code. Making a commit can. */
static int make_policy(struct arena *arena, const struct git_script *script, struct policy *policy,
		       struct error *err)
{
	static const char *const lists[] = { "hide", "show", "unprotect" };
	json_auto_t *start = audit_first_event(script->run);
	const json_t *workspace = json_object_get(start, "workspace");
	struct policy_source source = { .default_timeout = "10m" };
	override(arena, &source, "workspace.path", json_get_text(workspace, "path"));
	override(arena, &source, "workspace.mode", "synced");
	if (script->kind != INHERIT_FOR_LISTING &&
	    (text_equal(json_get_text(start, "trust"), trust_names[TRUST_GENERATED]) ||
	     text_equal(json_get_text(start, "tier"), tier_names[TIER_CONFIDENTIAL])))
		override(arena, &source, "trust", trust_names[TRUST_GENERATED]);
	array_each(list, lists)
		json_each(pattern, json_object_get(workspace, *list))
			vec_push(arena, &source.overrides,
				 (struct override){
					 OVERRIDE_APPEND, "the run's record",
					 arena_printf(arena, "workspace.%s", *list),
					 arena_strdup(arena, json_is_string(pattern)
								     ? json_string_value(pattern)
								     : "") });
	return policy_load(arena, all_runtimes, &source, policy, err);
}

static _Noreturn void supervise(struct arena *arena, const struct store *store,
				const struct run_spec *spec, const struct supervisor *self,
				const int streams[3])
{
	for (int fd = 0; fd < 3; fd++)
		if (dup2(streams[fd], fd) < 0)
			_exit(EXIT_REFUSED);
	if (chdir("/") < 0 || prctl(PR_SET_PDEATHSIG, SIGTERM) < 0)
		_exit(EXIT_REFUSED);
	supervisor_report(self, supervise_here(arena, store, spec));
	_exit(0);
}

static int explain(const json_t *result, int errors, struct error *err)
{
	auto_buf struct buf text = { 0 };
	if (*json_get_text(result, "reason") || !result)
		return fail(err, "git's sandbox failed: %s",
			    result ? json_get_text(result, "reason") : "its supervisor died");
	lseek(errors, 0, SEEK_SET);
	read_all(errors, MIB, &text);
	while (text.len && text.data[text.len - 1] == '\n')
		buf_truncate(&text, text.len - 1);
	const char *last = strrchr(buf_text(&text), '\n');
	return fail(err, "%.500s", last ? last + 1 : text.len ? text.data : "git failed");
}

int git_script_run(struct arena *arena, const struct store *store, struct git_script *script,
		   struct error *err)
{
	struct policy policy;
	struct supervisor child;
	struct redactor redactor = { 0 };
	struct run_spec spec = { .policy = &policy,
				 .redactor = &redactor,
				 .ancestor = { script->kind, script->run->id },
				 .disposal = script->kind == INHERIT_FOR_LISTING ? DISPOSAL_DISCARD
										 : DISPOSAL_KEEP,
				 .is_trial = true };
	const char *const words[] = { "/bin/sh", "-c",
				      arena_printf(arena, PREAMBLE "%s", script->text), "sh" };
	array_each(word, words)
		vec_push(arena, &spec.argv, *word);
	vec_extend(arena, &spec.argv, &script->arguments);
	if (make_policy(arena, script, &policy, err) < 0)
		return -1;
	auto_close int input = memory_file(script->input),
		       output = memory_file((struct slice){ 0 }),
		       errors = memory_file((struct slice){ 0 });
	pid_t pid = input < 0 || output < 0 || errors < 0 ? -1 : supervisor_fork(&child);
	if (pid < 0)
		return fail_errno(err, "cannot start a sandbox for git");
	if (pid == 0)
		supervise(arena, store, &spec, &child, (int[]){ input, output, errors });
	waitpid(pid, NULL, 0);
	json_auto_t *result = supervisor_collect(&child);
	script->store = store;
	if (*json_get_text(result, "id"))
		run_open(store, json_get_text(result, "id"), &script->helper);
	if (!text_equal(json_get_text(result, "outcome"), "ok"))
		return explain(result, errors, err);
	return lseek(output, 0, SEEK_SET) < 0 || read_all(output, GIB, &script->output) < 0
		       ? fail_errno(err, "cannot read git's output")
		       : 0;
}

void git_script_close(struct git_script *script)
{
	struct error ignored;
	buf_free(&script->output);
	if (script->helper.dir < 0)
		return;
	array_each(folder, stage_folders)
		stage_drop(&script->helper, *folder, &ignored);
	run_remove(script->store, script->helper.id, &ignored);
	run_close(&script->helper);
}
