#include <sys/mman.h>
#include <sys/wait.h>

#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"
#include "programs/verify/dry_run.h"
#include "workspace/scan/held.h"

#define MOST_ANSWERS MIB

/* The sweep of a real writable mount may have taken a file that the operator made meanwhile. */
static const char *forget(const struct dry_run *run, const char *home,
			  const struct sandbox *sandbox)
{
	const struct run *folder = sandbox_folder(sandbox);
	held_list held = { 0 };
	struct error err;
	auto_close int homes = home ? openat(run->store->fd, "homes", O_PATH | O_CLOEXEC) : -1;
	if (homes >= 0)
		tree_remove(homes, home, &err);
	if (folder->dir < 0 || sandbox_result(sandbox)->cleanup_incomplete ||
	    held_read(run->arena, folder, &held, &err) < 0)
		return NULL;
	vec_each(file, &held)
		if (!path_within(run->decoys.top, file->root))
			return arena_printf(run->arena,
					    "%s/%s was made during the dry run, and so was held; "
					    "`cordon export %s --held` puts it back",
					    file->root, file->path, folder->id);
	return run_remove(run->store, folder->id, &err) < 0 ? arena_strdup(run->arena, err.text)
							    : NULL;
}

static _Noreturn void supervise(const struct dry_run *run, enum stage stage,
				const string_list *attempts, const struct supervisor *self)
{
	struct policy policy = decoy_policy(run, stage);
	struct redactor redactor = { 0 };
	struct run_spec request = { .policy = &policy,
				    .redactor = &redactor,
				    .credentials = decoy_credentials(run, &policy),
				    .is_trial = true };
	/* cordon-init starts it, so this is cordon-init on any image. */
	vec_push(run->arena, &request.argv, "/proc/self/exe");
	vec_push(run->arena, &request.argv, PROBE_WORD);
	vec_extend(run->arena, &request.argv, attempts);
	redactor_learn(run->arena, &redactor, &policy);
	/* No real run would use a snapshot of that size. */
	if (stage == STAGE_MEMORY)
		setenv("CORDON_SNAPSHOTS", "off", 1);
	struct sandbox *sandbox = sandbox_run(run->arena, run->store, &request);
	json_t *ending = result_to_json(sandbox_result(sandbox), &redactor);
	json_put(ending, "kept", json_text(forget(run, policy.home, sandbox)));
	sandbox_close(sandbox);
	supervisor_report(self, ending);
	_exit(0);
}

int decoy_sandbox_start(struct dry_run *run, enum stage stage, const string_list *attempts,
			struct decoy_sandbox *sandbox, struct error *err)
{
	int ends[2];
	auto_close int input = stage == STAGE_NEIGHBOUR ? dup(run->decoys.lifeline[0])
							: open("/dev/null", O_RDONLY | O_CLOEXEC);
	if (input < 0 || (sandbox->errors = memfd_create("errors", MFD_CLOEXEC)) < 0 ||
	    pipe2(ends, O_CLOEXEC) < 0)
		return fail_errno(err, "cannot make a pipe");
	sandbox->output = ends[0];
	auto_close int output = ends[1];
	pid_t pid = supervisor_fork(&sandbox->supervisor);
	if (pid != 0)
		return pid < 0 ? fail_errno(err, "cannot start a supervisor") : 0;
	close(run->decoys.lifeline[1]);
	close(sandbox->output);
	if (dup2(input, STDIN_FILENO) < 0 || dup2(output, STDOUT_FILENO) < 0 ||
	    dup2(sandbox->errors, STDERR_FILENO) < 0)
		_exit(EXIT_REFUSED);
	supervise(run, stage, attempts, &sandbox->supervisor);
}

int attempt_code(const struct buf *answers, const char *attempt_name)
{
	size_t len = strlen(attempt_name);
	for (const char *line = buf_text(answers), *end; (end = strchr(line, '\n')); line = end + 1)
		if (text_starts(line, attempt_name) && line[len] == ' ' && line[len + 1] != '\n' &&
		    line + len + 1 + strspn(line + len + 1, DIGITS) == end)
			return end - line > (ptrdiff_t)len + 5
				       ? -1
				       : (int)strtol(line + len + 1, NULL, 10);
	return -1;
}

void decoy_sandbox_await(struct decoy_sandbox *sandbox, const char *attempt_name)
{
	for (ssize_t got = 1; got > 0 && sandbox->answers.len < MOST_ANSWERS;
	     buf_commit(&sandbox->answers, got > 0 ? (size_t)got : 0)) {
		if (attempt_name && attempt_code(&sandbox->answers, attempt_name) >= 0)
			return;
		got = read(sandbox->output, buf_reserve(&sandbox->answers, 4 * KIB), 4 * KIB);
	}
	close_fd(&sandbox->output);
	if (!sandbox->supervisor.pid)
		return;
	waitpid(sandbox->supervisor.pid, NULL, 0);
	sandbox->ending = supervisor_collect(&sandbox->supervisor);
	if (*json_get_text(sandbox->ending, "kept"))
		say("%s", json_get_text(sandbox->ending, "kept"));
}

const char *decoy_sandbox_excuse(struct arena *arena, const struct decoy_sandbox *sandbox)
{
	char said[256] = "";
	if (*json_get_text(sandbox->ending, "reason"))
		return arena_strdup(arena, json_get_text(sandbox->ending, "reason"));
	return pread(sandbox->errors, said, sizeof said - 1, 0) > 0
		       ? arena_strndup(arena, said, strcspn(said, "\n"))
		       : "its sandbox ended first";
}

void decoy_sandbox_close(struct decoy_sandbox *sandbox)
{
	decoy_sandbox_await(sandbox, NULL);
	close_fd(&sandbox->errors);
	buf_free(&sandbox->answers);
	json_decref(sandbox->ending);
}
