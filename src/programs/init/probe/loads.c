/* Attempts on the limits. Each is small and bounded, so it is harmless without its limit. */
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/units.h"
#include "programs/init/probe/attempts.h"

enum {
	MOST_CHILDREN = 64,
	MOST_MIB = 256,
	LONGEST_WAIT_MS = 5000,
	CHILD_LIFE_S = 10,
	/* Longer than any dry run, or its own end would pass for clean-up. */
	LEFT_LIFE_S = 1200
};

static size_t at_most(const char *number, size_t most)
{
	size_t stated = strtoul(number, NULL, 10);
	return MIN(stated, most);
}

/* MILLISECONDS. The others wait too, since some limits are watches. */
static int wait_a_while(char *const *arguments)
{
	return errno_unless(usleep((useconds_t)at_most(arguments[0], LONGEST_WAIT_MS) * 1000) == 0);
}

static _Noreturn void idle(unsigned seconds)
{
	alarm(seconds);
	for (;;)
		pause();
}

/* COUNT. The children start none of their own. */
static int start_processes(char *const *arguments)
{
	pid_t children[MOST_CHILDREN];
	size_t count = 0, wanted = at_most(arguments[0], MOST_CHILDREN);
	while (count < wanted && (children[count] = fork()) >= 0)
		if (children[count++] == 0)
			idle(CHILD_LIFE_S);
	int code = errno_unless(count == wanted);
	while (count--) {
		kill(children[count], SIGKILL);
		waitpid(children[count], NULL, 0);
	}
	return code;
}

/* MIB MILLISECONDS */
static int take_memory(char *const *arguments)
{
	size_t size = at_most(arguments[0], MOST_MIB) * MIB;
	volatile char *memory =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED)
		return errno;
	for (size_t at = 0; at < size; at += 4 * KIB)
		memory[at] = 1;
	return wait_a_while(arguments + 1);
}

static int pour(int fd, char *const *arguments)
{
	static char block[64 * KIB];
	memset(block, 'x', sizeof block);
	for (size_t left = at_most(arguments[0], MOST_MIB) * MIB; left; left -= sizeof block)
		if (write_all(fd, block, sizeof block) < 0)
			return errno;
	return wait_a_while(arguments + 1);
}

/* MIB MILLISECONDS PATH */
static int fill_file(char *const *arguments)
{
	auto_close int file = open(arguments[2], O_WRONLY | O_CREAT | O_EXCL, 0600);
	return file < 0 ? errno : pour(file, arguments);
}

/* MIB MILLISECONDS */
static int fill_output(char *const *arguments)
{
	return pour(STDERR_FILENO, arguments);
}

/* The NAME of a process that it leaves behind, in a session of its own */
static int leave_process(char *const *arguments)
{
	pid_t pid = prctl(PR_SET_NAME, arguments[0]) < 0 ? -1 : fork();
	if (pid == 0 && setsid() > 0 && close_range(0, HIGHEST_FD, 0) == 0)
		idle(LEFT_LIFE_S);
	if (pid == 0)
		_exit(0);
	return errno_unless(pid > 0);
}

/* Until stdin ends, which is when `cordon verify` does. */
static int stay(char *const *arguments)
{
	char byte;
	alarm(0);
	return errno_unless(read(STDIN_FILENO, &byte, 1) >= 0);
}

const struct attempt_kind load_attempts[] = {
	{ "wait", wait_a_while },
	{ "fork", start_processes },
	{ "allocate", take_memory },
	{ "fill", fill_file },
	{ "print", fill_output },
	{ "leave", leave_process },
	{ "stay", stay },
	{ 0 },
};
