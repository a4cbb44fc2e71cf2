#include "sandbox/unsafe_host.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/confirm.h"
#include "base/interrupt.h"
#include "base/text.h"
#include "base/units.h"

static int confirm(struct arena *arena, const struct run_spec *request, struct error *err)
{
	auto_buf struct buf prompt = { 0 };
	buf_add_text(
		&prompt,
		"cordon: this runs on the host with all your files, credentials and network,\n"
		"cordon: and of the policy only the workspace, env and timeout apply:\ncordon:   ");
	const char *line = text_shell_line(arena, request->argv);
	text_add_escaped(&prompt, line, strlen(line));
	buf_add_byte(&prompt, '\n');
	return confirm_at_terminal("--unsafe-host", prompt.data, "no sandbox", err);
}

static _Noreturn void become_command(const struct run_spec *request, const sigset_t *mask)
{
	const struct policy *policy = request->policy;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	sigprocmask(SIG_SETMASK, mask, NULL);
	vec_each(variable, &policy->env)
		if (variable->value)
			setenv(variable->name, variable->value, true);
	if (policy->workspace.path && chdir(policy->workspace.path) < 0) {
		say("cannot enter %s: %s", policy->workspace.path, strerror(errno));
		_exit(EXIT_REFUSED);
	}
	execvp(request->argv.at[0], (char **)request->argv.at);
	int cause = errno;
	say("cannot execute %s: %s", request->argv.at[0], strerror(cause));
	_exit(cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE);
}

static int execute(const struct run_spec *request, struct result *result, struct error *err)
{
	sigset_t set = SIGNAL_SET(SIGCHLD, SIGINT, SIGQUIT, SIGTERM, SIGHUP, STOP_SIGNAL), before;
	sigprocmask(SIG_BLOCK, &set, &before);
	int64_t start = steady_clock_ms(),
		end = start + (int64_t)request->policy->limits.timeout.value;
	pid_t pid = fork();
	if (pid < 0)
		return fail_errno(err, "cannot start the command");
	if (pid == 0)
		become_command(request, &before);

	int status = 0;
	while (waitpid(pid, &status, WNOHANG) == 0) {
		int64_t left = end - steady_clock_ms();
		struct timespec wait = timespec_of(left > 0 ? left : 1000);
		int number = sigtimedwait(&set, NULL, &wait);
		interrupt_note(number);
		if (steady_clock_ms() >= end)
			*result = (struct result){
				.id = result->id,
				.outcome = OUTCOME_LIMIT,
				.limit = "timeout",
				.reason = "the time ran out (limits.timeout, --timeout)"
			};
		else if (number == SIGTERM || number == SIGHUP || number == STOP_SIGNAL)
			*result = (struct result){ .id = result->id,
						   .outcome = OUTCOME_STOPPED,
						   .reason = "the run was stopped" };
		if (result->reason)
			kill(pid, SIGKILL);
	}
	result->duration_ms = steady_clock_ms() - start;
	result->exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
	result->signal = WIFEXITED(status) ? 0 : WTERMSIG(status);
	interrupt_settle(result->signal);
	if (!result->reason)
		result->outcome = result_own_outcome(result);
	return 0;
}

static int record_start(const struct run_spec *request, struct audit *audit, struct error *err)
{
	json_t *fields = describe_spec(request);
	json_put(fields, "tier", json_text("none"));
	json_put(fields, "runtime", json_text("unsafe-host"));
	json_put(fields, "unsafe_host", json_true());
	json_put(fields, "limits",
		 json_pack("{ss}", "timeout",
			   format_duration(request->policy->limits.timeout.value).text));
	json_put(fields, "protections", json_null());
	return audit_write(audit, "run.start", fields, err);
}

void run_on_host(struct arena *arena, const struct store *store, const struct run_spec *request,
		 struct result *result)
{
	AUTO(run_close) struct run run = NO_RUN;
	AUTO(audit_close) struct audit audit = NO_AUDIT;
	struct error err;
	*result = EMPTY_RESULT;
	int status = confirm(arena, request, &err);
	if (status == 0 && (status = run_create(store, request->name,
						request->policy->workspace.path, &run, &err)) == 0)
		result->id = arena_strdup(arena, run.id);
	if (status < 0 || audit_open(&audit, &run, request->redactor, &err) < 0 ||
	    record_start(request, &audit, &err) < 0 || execute(request, result, &err) < 0) {
		result->outcome = OUTCOME_REFUSED;
		result->reason = arena_strdup(arena, err.text);
	}
	if (audit.fd >= 0 && result_record(result, &run, &audit, &err) == 0) {
		live_release(store, &run);
	} else if (result->outcome != OUTCOME_REFUSED) {
		result->outcome = OUTCOME_ERROR;
		result->reason = arena_strdup(arena, err.text);
	}
}
