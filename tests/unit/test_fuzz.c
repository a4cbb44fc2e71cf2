/* The fuzz targets on seeded mutations, and on the inputs that once failed. */
#include <sys/wait.h>

#include "../fuzz/scratch.h"
#include "unit.h"

static const struct {
	const struct target *target;
	struct slice input;
} findings[] = {
	{ &values_target, BYTES("q9999-12-31") },
	{ &record_target, BYTES("a{\"a\":[{\"made-up-9Zq7\":1}]}") },
};

static void mutate(uint64_t *seed, struct buf *text, struct slice other)
{
	struct buf changed = { 0 };
	struct slice rest = slice_of(text), start;
	slice_take(&rest, seeded_random(seed) % (rest.len + 1), &start);
	buf_add(&changed, start.ptr, start.len);
	slice_skip(&rest, seeded_random(seed) % 3);
	slice_skip(&other, seeded_random(seed) % other.len);
	uint32_t choice = seeded_random(seed) % 4;
	if (choice == 0)
		buf_add(&changed, other.ptr, 1 + seeded_random(seed) % other.len);
	else if (choice == 1)
		buf_add_byte(&changed, other.ptr[0]);
	else if (choice == 2)
		buf_add_byte(&changed, (uint8_t)seeded_random(seed));
	buf_add(&changed, rest.ptr, rest.len);
	buf_free(text);
	*text = changed;
}

static void check_mutated_seeds(const struct target *target)
{
	uint64_t seed = 3;
	size_t count = 1;
	while (count < ARRAY_LEN(target->seeds) && target->seeds[count].len)
		count++;
	for (size_t round = 0; round < (target->weight ? 2000 / target->weight : 5000); round++) {
		auto_buf struct buf text = { 0 };
		buf_add(&text, target->seeds[round % count].ptr, target->seeds[round % count].len);
		for (size_t left = round < count ? 0 : 1 + seeded_random(&seed) % 3; left > 0;
		     left--)
			mutate(&seed, &text, target->seeds[seeded_random(&seed) % count]);
		target->check(slice_of(&text));
	}
}

/* In a child, since a target may change its root and its environment. */
static void properties_hold(void **state)
{
	const struct target *target = *state;
	int status;
	fflush(NULL);
	pid_t child = fork();
	if (child == 0) {
		/* cmocka would catch these, and go on to the next test in the child. */
		static const int faults[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS };
		array_each(fault, faults)
			signal(*fault, SIG_DFL);
		scratch_may_be_root();
		array_each(finding, findings)
			if (finding->target == target)
				target->check(finding->input);
		check_mutated_seeds(target);
		exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

UNIT_GROUP(fuzz)
{
	auto_arena struct arena arena = { 0 };
	VEC(struct CMUnitTest) tests = { 0 };
	for (const struct target *const *target = all_targets; *target; target++)
		vec_push(&arena, &tests,
			 (struct CMUnitTest){
				 arena_printf(&arena, "properties_of_%s", (*target)->name),
				 properties_hold, .initial_state = (void *)*target });
	return _cmocka_run_group_tests("fuzz", tests.at, tests.len, NULL, NULL);
}
