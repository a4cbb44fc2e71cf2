#include "programs/init/orphans.h"

#include <signal.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/text.h"
#include "base/tree.h"
#include "base/units.h"

enum {
	ROUNDS_BEFORE_FREEZING = 8,
	TIMEOUT_MS = 10000,
	PAUSE_US = 1000
};

struct process {
	pid_t pid, parent;
};
typedef VEC(struct process) process_list;

static int compare_processes(const void *left, const void *right)
{
	return ((const struct process *)left)->pid - ((const struct process *)right)->pid;
}

static int list_processes(struct arena *arena, process_list *processes)
{
	string_list names = { 0 };
	if (list_folder(arena, AT_FDCWD, "/proc", &names) < 0)
		return -1;
	vec_each(name, &names) {
		auto_buf struct buf text = { 0 };
		if (!text_only(*name, DIGITS))
			continue;
		if (read_file(AT_FDCWD, arena_printf(arena, "/proc/%s/stat", *name), 4096, &text) <
			    0 &&
		    errno != ENOENT && errno != ESRCH)
			return -1;
		/* "pid (name) state parent", where the name may hold anything. */
		const char *rest = strrchr(buf_text(&text), ')');
		if (rest && strlen(rest) > 4)
			vec_push(arena, processes,
				 (struct process){ (pid_t)strtol(*name, NULL, 10),
						   (pid_t)strtol(rest + 4, NULL, 10) });
	}
	vec_sort(processes, compare_processes);
	return 0;
}

static bool is_orphan(const process_list *processes, const struct process *process,
		      bool (*is_subreaper)(pid_t))
{
	for (size_t steps = 0; process && steps < processes->len; steps++) {
		if (process->parent == 1)
			return !is_subreaper(process->pid);
		process = bsearch(&(struct process){ process->parent }, processes->at,
				  processes->len, sizeof *process, compare_processes);
	}
	return false;
}

/*
 * Returns how many it found, or -1. Nothing is reaped during the look, so a process that forks and
 * exits to dodge it leaves its remains to be found: a look that finds nothing is final.
 */
static int kill_once(bool (*is_subreaper)(pid_t))
{
	auto_arena struct arena arena = { 0 };
	process_list processes = { 0 };
	int found = 0;
	if (list_processes(&arena, &processes) < 0)
		return -1;
	vec_each(process, &processes) {
		if (!is_orphan(&processes, process, is_subreaper))
			continue;
		found++;

		kill(process->pid, SIGKILL);
	}
	if (found)
		usleep(PAUSE_US);
	vec_each(process, &processes)
		if (process->parent == 1 && !is_subreaper(process->pid))
			waitpid(process->pid, NULL, WNOHANG | __WALL);
	return found;
}

bool orphans_kill(bool (*is_subreaper)(pid_t pid))
{
	int64_t end = steady_clock_ms() + TIMEOUT_MS;
	bool is_frozen = false;
	int found = 1;
	for (int round = 1; found > 0 && steady_clock_ms() < end; round++) {

		found = kill_once(is_subreaper);
		/* They multiply as fast as they die. Only a signal to all reaches them at once. */
		if (found > 0 && round % ROUNDS_BEFORE_FREEZING == 0)
			is_frozen |= kill(-1, SIGSTOP) == 0;
	}
	if (is_frozen)
		kill(-1, SIGCONT);
	return found == 0;
}
