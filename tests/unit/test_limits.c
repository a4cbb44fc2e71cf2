/* Limits that are too large or too long to reach from outside. */
#include <fcntl.h>

#include "base/tool.h"
#include "record/context.h"
#include "unit.h"

static void run_script(const char *script, int64_t timeout_ms, struct error *err)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf answer = { 0 };
	struct tool tool = { .timeout_ms = timeout_ms };
	tool_add(&arena, &tool, "/bin/sh", "-c", script);
	assert_int_equal(tool_capture(tool, 1024, &answer, err), -1);
}

static void a_program_is_ended_once_it_has_said_too_much(void **state)
{
	struct error err;
	run_script("head -c 1025 /dev/zero; exec sleep 100", 0, &err);
	assert_contains(err.text, "is over 1KiB");
	run_script("truncate -s 65M /dev/stderr; exec sleep 100", 0, &err);
	assert_contains(err.text, "over 64MiB of messages");
}

static void a_program_is_ended_when_it_is_late(void **state)
{
	struct error err;
	run_script("exec sleep 100", 1, &err);
	assert_int_equal(err.code, ETIMEDOUT);
}

static void a_log_that_is_too_large_ends_the_run_and_takes_its_last_lines(void **state)
{
	auto_arena struct arena arena = { 0 };
	struct redactor redactor = { 0 };
	struct context context = { &arena, .audit = { open("/dev/null", O_WRONLY | O_CLOEXEC), "a",
						      &redactor, .size = LARGEST_AUDIT_LOG } };
	assert_true(context_record(&context, "a", json_object()));
	assert_false(context_is_concluded(&context));
	assert_true(context_record(&context, "b", json_object()));
	assert_int_equal(context.result.outcome, OUTCOME_ERROR);
	assert_contains(context.result.reason, "over 4GiB");
	audit_close(&context.audit);
}

UNIT_GROUP(limits)
{
	const struct CMUnitTest limits[] = {
		cmocka_unit_test(a_program_is_ended_once_it_has_said_too_much),
		cmocka_unit_test(a_program_is_ended_when_it_is_late),
		cmocka_unit_test(a_log_that_is_too_large_ends_the_run_and_takes_its_last_lines),
	};
	return cmocka_run_group_tests(limits, NULL, NULL);
}
