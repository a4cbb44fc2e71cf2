#include <stdio.h>
#include <sys/wait.h>

#include "base/error.h"
#include "base/text.h"
#include "programs/init/probe/attempts.h"

enum {
	TIMEOUT_S = 30
};

static attempt *attempt_named(const char *name)
{
	const struct attempt_kind *const tables[] = { file_attempts, network_attempts,
						      kernel_attempts, load_attempts };
	array_each(table, tables)
		for (const struct attempt_kind *kind = *table; kind->name; kind++)
			if (text_equal(kind->name, name))
				return kind->make;
	return NULL;
}

/* In a process of its own, since it may change that process for good. */
static int run_one(const char *name, attempt *make, char *const *arguments)
{
	int status;
	pid_t pid = fork();
	if (pid == 0) {
		alarm(TIMEOUT_S);
		(void)signal(SIGPIPE, SIG_IGN);
		dprintf(STDOUT_FILENO, "%s %d\n", name, make(arguments));
		_exit(0);
	}
	if (pid < 0 || waitpid(pid, &status, 0) < 0)
		return -1;
	if (WIFSIGNALED(status))
		dprintf(STDOUT_FILENO, "%s %d\n", name, ANSWER_SIGNAL + WTERMSIG(status));
	return 0;
}

int attempts_run(char **words)
{
	size_t count = 0;
	while (words[count])
		count++;
	for (; count >= 2 + ATTEMPT_ARGUMENTS;
	     count -= 2 + ATTEMPT_ARGUMENTS, words += 2 + ATTEMPT_ARGUMENTS) {
		attempt *make = attempt_named(words[1]);
		if (!make || run_one(words[0], make, words + 2) < 0)
			break;
	}
	if (count)
		say("cannot make the attempt '%s'; `cordon verify` starts these", words[0]);
	return count ? EXIT_REFUSED : 0;
}
