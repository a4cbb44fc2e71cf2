/* What a supervisor and `cordon serve` say to each other before the tunnel. */
#include <string.h>

#include "scratch.h"
#include "wire/host.h"

static void require_same(const struct buf *again, struct slice input)
{
	require(again->len == input.len && memcmp(again->data, input.ptr, input.len) == 0);
}

/* Few inputs would have its fixed parts whole, so zeros stand in for those. */
static void check_job(struct slice input, bool has_fixed_part)
{
	auto_arena struct arena arena = { 0 };
	auto_buf struct buf whole = { 0 }, again = { 0 };
	struct host_job job = { 0 };
	buf_add(&whole, &job.fixed, has_fixed_part ? 0 : sizeof job.fixed);
	buf_add(&whole, "runsc\0image\0\0name\0\0\0\0", has_fixed_part ? 0 : 22);
	buf_add(&whole, &job.setup.fixed, has_fixed_part ? 0 : sizeof job.setup.fixed);
	buf_add(&whole, input.ptr, input.len);
	if (!host_job_decode(&arena, slice_of(&whole), &job))
		return;
	require(job.fixed.task < TASK_COUNT);
	host_job_encode(&job, &again);
	require_same(&again, slice_of(&whole));
}

static void check_remote(struct slice input)
{
	auto_buf struct buf again = { 0 };
	struct host_evidence evidence;
	struct error err = { 0 };
	uint8_t choice = 0;
	slice_take_u8(&input, &choice);
	if (choice == 'j' || choice == 'J')
		check_job(input, choice == 'J');
	if (choice == 'h' && host_check_hello(&(struct frame){ HOST_HELLO, 0, input }, &err) < 0)
		require_reason(&err);
	if (choice != 'e' || !host_evidence_decode(input, &evidence))
		return;
	host_evidence_encode(&evidence, &again);
	require_same(&again, input);
}

#define ZERO "\0\0\0\0\0\0\0\0"

const struct target remote_target = {
	"remote",
	check_remote,
	{ BYTES("j\0\0\0\1/work\0\0\0\0\0\0\0\0\1/etc/a\0text\0\0\0\0\0\0\0\0\0"),
	  BYTES("J" ZERO ZERO), BYTES("esev_guest\0\0\0\0\2abcertificates"),
	  BYTES("h\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0\3" ZERO ZERO "0.1.0\0") }
};
