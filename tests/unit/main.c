#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "unit.h"

uint32_t seeded_random(uint64_t *seed)
{
	*seed = *seed * 6364136223846793005ULL + 1442695040888963407ULL;
	return (uint32_t)(*seed >> 33);
}

void add_random_pieces(uint64_t *seed, struct buf *out, const char *const *pieces, size_t count,
		       size_t most)
{
	for (size_t left = seeded_random(seed) % (most + 1); left > 0; left--)
		buf_add_text(out, pieces[seeded_random(seed) % count]);
}

static struct {
	const char *name;
	int (*run)(void);
} groups[64];
static size_t group_count;

void add_group(const char *name, int (*run)(void))
{
	if (group_count == ARRAY_LEN(groups))
		abort();
	groups[group_count].name = name;
	groups[group_count++].run = run;
}

static bool is_chosen(const char *choice, const char *group)
{
	/* qemu-user loads no filter, and these do not run without their own. */
	if (choice && text_equal(choice, "--no-seccomp"))
		return !text_equal(group, "sync") && !text_equal(group, "helper");
	return !choice || text_equal(choice, group);
}

int main(int argc, char **argv)
{
	int failures = 0, chosen = 0;
	if (sodium_init() < 0)
		return 1;
	for (size_t i = 0; i < group_count; i++) {
		if (!is_chosen(argv[1], groups[i].name))
			continue;
		chosen++;
		failures += groups[i].run();
	}
	if (!chosen)
		fprintf(stderr, "usage: unit-tests [GROUP | --no-seccomp]\n");
	return failures > 0 || !chosen;
}
