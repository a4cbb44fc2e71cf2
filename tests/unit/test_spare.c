#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/units.h"
#include "programs/init/spare.h"
#include "unit.h"

/* Returns whether a spare that reads nothing is given a request of that size. */
static bool is_taken(size_t size, int *wait_status)
{
	int ends[2];
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	pid_t pid = fork();
	if (pid == 0)
		_exit(pause());
	assert_true(pid > 0);
	auto_free uint8_t *bytes = must_have(calloc(1, size));
	struct subreaper subreaper = { pid, ends[0] };
	spare_keep(&subreaper);
	bool result = spare_take(&(struct frame){ .payload = { bytes, size } }, &subreaper);
	assert_false(is_spare(pid));
	kill(pid, SIGUSR1);
	waitpid(pid, wait_status, 0);
	close(subreaper.orders);
	close(ends[1]);
	return result;
}

static void a_spare_that_gets_only_part_of_a_request_is_killed(void **state)
{
	int status;
	assert_true(is_taken(KIB, &status));
	assert_int_equal(WTERMSIG(status), SIGUSR1);
	assert_false(is_taken(FRAME_LIMIT_INWARD, &status));
	assert_int_equal(WTERMSIG(status), SIGKILL);
}

UNIT_GROUP(spare)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(
		a_spare_that_gets_only_part_of_a_request_is_killed) };
	return cmocka_run_group_tests_name("spare", tests, NULL, NULL);
}
