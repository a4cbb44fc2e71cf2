#include "base/tool.h"

#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"

#define LARGEST_ERRORS (64 * MIB)
enum {
	QUOTED_BYTES = 600,
	WATCH_PERIOD_MS = 50,
	GRACE_MS = 5000
};

const char *tool_find(struct arena *arena, const char *name)
{
	return tool_find_on(arena, getenv("PATH") ? getenv("PATH") : "/usr/bin:/bin", name);
}

const char *tool_find_on(struct arena *arena, const char *search_path, const char *name)
{
	char *rest = arena_strdup(arena, search_path);
	for (const char *folder; (folder = strsep(&rest, ":"));)
		if (folder[0] == '/' && access(path_join(arena, folder, name), X_OK) == 0)
			return path_join(arena, folder, name);
	return NULL;
}

void tool_add_words(struct arena *arena, struct tool *tool, const char *const *words)
{
	for (; *words; words++)
		vec_push(arena, &tool->argv, *words);
}

static _Noreturn void become(const struct tool *tool, const char *program, int errors)
{
	int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
	vec_each(variable, &tool->env)
		putenv((char *)*variable);
	(void)signal(SIGXFSZ, SIG_DFL);
	if (tool->is_apart) {
		setsid();
		sigprocmask(SIG_SETMASK, &(sigset_t){ 0 }, NULL);
	}
	if (tool->enter && tool->enter(tool->place) < 0)
		dprintf(errors, "cannot make its mounts: %s\n", strerror(errno));
	else if (prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 &&
		 dup2(tool->input ? *tool->input : null, STDIN_FILENO) >= 0 &&
		 dup2(tool->output, STDOUT_FILENO) >= 0 && dup2(errors, STDERR_FILENO) >= 0 &&
		 chdir(tool->folder ? tool->folder : "/") == 0)
		execv(program, (char **)tool->argv.at);
	_exit(EXIT_CANNOT_EXECUTE);
}

/* A program that is running. Its output is in memory, where it must not grow without end. */
struct running {
	const struct tool *tool;
	pid_t pid;
	int errors;
	size_t most_output;
};

static bool is_over(int file, size_t most)
{
	struct stat st;
	return fstat(file, &st) == 0 && (uint64_t)st.st_size > most;
}

static int check_output(const struct running *running, struct error *err)
{
	const struct tool *tool = running->tool;
	if (is_over(tool->output, running->most_output))
		return fail(err, "the answer of %s is over %s", tool->argv.at[0],
			    format_size(running->most_output).text);
	if (!tool->is_received && is_over(running->errors, LARGEST_ERRORS))
		return fail(err, "%s wrote over %s of messages", tool->argv.at[0],
			    format_size(LARGEST_ERRORS).text);
	return 0;
}

static int await_tool(const struct running *running, int *status, struct error *err)
{
	const struct tool *tool = running->tool;
	int64_t timeout = tool->timeout_ms ? tool->timeout_ms : TOOL_TIMEOUT_MS,
		end = steady_clock_ms() + timeout;
	auto_close int pidfd = pidfd_open(running->pid, 0);
	struct pollfd ending = { pidfd, POLLIN };
	pid_t ended;
	while ((ended = waitpid(running->pid, status, WNOHANG)) == 0) {
		if (steady_clock_ms() >= end) {
			/* It gets a moment to clean up. */
			kill(running->pid, SIGTERM);
			poll(&ending, 1, GRACE_MS);
			error_format(err, 0, "%s did not finish within %s", tool->argv.at[0],
				     format_duration((uint64_t)timeout).text);
			err->code = ETIMEDOUT;
		} else if (check_output(running, err) == 0 &&
			   (!tool->watch || tool->watch(tool->user, err) >= 0)) {
			poll(&ending, 1, WATCH_PERIOD_MS);
			continue;
		}
		kill(running->pid, SIGKILL);
		waitpid(running->pid, NULL, 0);
		return -1;
	}
	return ended < 0 ? fail_errno(err, "cannot wait for %s", tool->argv.at[0])
			 : check_output(running, err);
}

pid_t tool_start(const struct tool *tool, int errors, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	const char *name = tool->argv.at[0],
		   *program = name[0] == '/' ? name : tool_find(&arena, name);
	if (!program)
		return fail(err, "%s is not installed, or not on the PATH", name);
	pid_t pid = errors < 0 ? -1 : fork();
	if (pid == 0)
		become(tool, program, errors);
	return pid < 0 ? fail_errno(err, "cannot run %s", name) : pid;
}

static int run(const struct tool *tool, size_t most_output, struct error *err)
{
	const char *name = tool->argv.at[0];
	char said[QUOTED_BYTES + 1] = "";
	int status = -1;
	auto_close int errors =
		tool->is_received ? dup(STDERR_FILENO) : memfd_create("errors", MFD_CLOEXEC);
	pid_t pid = tool_start(tool, errors, err);
	if (pid < 0)
		return -1;
	if (await_tool(&(struct running){ tool, pid, errors, most_output }, &status, err) < 0)
		return -1;
	if (status == 0)
		return 0;
	off_t end = tool->is_received ? 0 : lseek(errors, 0, SEEK_END);
	ssize_t got = end > 0 ? pread(errors, said, QUOTED_BYTES,
				      end > QUOTED_BYTES ? end - QUOTED_BYTES : 0)
			      : 0;
	while (got > 0 && said[got - 1] == '\n')
		said[--got] = '\0';
	for (char *at = said; (at = strchr(at, '\n'));)
		*at = ' ';
	return fail(err, "%s failed%s%s", name, *said ? ": " : "", said);
}

int tool_run(const struct tool *tool, struct error *err)
{
	return run(tool, SIZE_MAX, err);
}

int tool_capture(struct tool tool, size_t limit, struct buf *out, struct error *err)
{
	auto_close int output = tool.output = memfd_create("output", MFD_CLOEXEC);
	if (output < 0)
		return fail_errno(err, "cannot run %s", tool.argv.at[0]);
	if (run(&tool, limit, err) < 0)
		return -1;
	if (lseek(output, 0, SEEK_SET) < 0 || read_all(output, limit, out) < 0)
		return fail_errno(err, "cannot read the answer of %s, which may have %s",
				  tool.argv.at[0], format_size(limit).text);
	return 0;
}

json_t *tool_ask(const struct tool *tool, size_t limit, struct error *err)
{
	auto_buf struct buf text = { 0 };
	if (tool_capture(*tool, limit, &text, err) < 0)
		return NULL;
	json_t *answer = json_parse(slice_of(&text));
	if (!answer)
		error_format(err, 0, "the answer of %s is not JSON", tool->argv.at[0]);
	return answer;
}
