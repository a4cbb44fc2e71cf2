#include <sodium.h>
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

int main(int argc, char **argv)
{
	/* qemu-user loads no filter, and the mirror does not run without its own. */
	bool has_seccomp = argc < 2 || strcmp(argv[1], "--no-seccomp") != 0;
	if (sodium_init() < 0)
		return 1;
	int failures = run_base_tests() + run_egress_tests() + run_git_tests() +
		       run_network_tests() + run_record_tests() + run_rules_tests() +
		       run_screen_tests() + run_wire_tests() +
		       (has_seccomp ? run_mirror_tests() + run_helper_tests() : 0) +
		       run_limits_tests() + run_fuzz_tests();
	return failures > 0;
}
