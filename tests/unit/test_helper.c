/* What cordon-egress, -broker and -parser can no longer do, with each wall by itself. */
#include <fcntl.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "confine/helper.h"
#include "unit.h"

enum {
	WORKED,
	FAILED,
	NOT_CONFINED
};

typedef long attempt(void);
typedef int confinement(const struct sock_fprog *filter, struct error *err);

static struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
static const struct sock_fprog no_filter = { 1, &allow };

static long open_a_file(void)
{
	return syscall(SYS_openat, AT_FDCWD, "/bin/true", O_RDONLY);
}

static long start_a_program(void)
{
	return syscall(SYS_execve, "/bin/true", (const char *[]){ "true", NULL }, NULL);
}

static bool works(attempt *action, confinement *confine, const struct sock_fprog *filter)
{
	struct error err;
	int status = 0;
	pid_t child = fork();
	if (child == 0)
		syscall(SYS_exit_group, confine(filter, &err) < 0 ? NOT_CONFINED
					: action() < 0            ? FAILED
								  : WORKED);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFSIGNALED(status) ? WTERMSIG(status) == SIGSYS
					: WEXITSTATUS(status) != NOT_CONFINED);
	return status == 0;
}

static void test_no_file_and_no_program(void **state)
{
	attempt *const attempts[] = { open_a_file, start_a_program };
	array_each(action, attempts) {
		assert_true(works(*action, load_seccomp, &no_filter));
		assert_false(works(*action, load_seccomp, &egress_filter));
		assert_false(works(*action, load_seccomp, &broker_filter));
		assert_false(works(*action, load_seccomp, &parser_filter));
		assert_int_equal(works(*action, confine_helper, &no_filter), !landlock_version());
	}
}

static long make_a_socket(void)
{
	return syscall(SYS_socket, AF_INET, SOCK_STREAM, 0);
}

static void test_a_parser_has_no_socket(void **state)
{
	assert_true(works(make_a_socket, load_seccomp, &egress_filter));
	assert_false(works(make_a_socket, load_seccomp, &parser_filter));
}

UNIT_GROUP(helper)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(test_no_file_and_no_program),
					    cmocka_unit_test(test_a_parser_has_no_socket) };
	return cmocka_run_group_tests_name("helper", tests, NULL, NULL);
}
