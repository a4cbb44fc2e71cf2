/* The libFuzzer entry points. FUZZ_TARGET names the target; without it, they are listed, with their
 * weights. */
#include <sodium.h>

#include "scratch.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
void __asan_on_error(void);
void __ubsan_on_report(void);

static const struct target *chosen;

static void write_seeds(const char *folder)
{
	for (size_t i = 0; i < ARRAY_LEN(chosen->seeds) && chosen->seeds[i].len; i++) {
		auto_buf struct buf path = { 0 };
		buf_printf(&path, "%s/seed-%zu", folder, i);
		FILE *file = fopen(path.data, "w");
		require(file && fwrite(chosen->seeds[i].ptr, chosen->seeds[i].len, 1, file) == 1);
		require(fclose(file) == 0);
	}
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	const char *name = getenv("FUZZ_TARGET"), *corpus = getenv("FUZZ_CORPUS");
	for (const struct target *const *target = all_targets; *target; target++)
		if (!name)
			printf("%s %u\n", (*target)->name,
			       (*target)->weight ? (*target)->weight : 1);
		else if (text_equal(name, (*target)->name))
			chosen = *target;
	if (name && !chosen)
		fprintf(stderr, "there is no fuzz target '%s'\n", name);
	if (!chosen)
		exit(name != NULL);
	require(sodium_init() >= 0);
	if (!scratch_may_be_root())
		fputs("fuzz: without a user namespace, parsers that follow paths are left out\n",
		      stderr);
	if (corpus)
		write_seeds(corpus);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	chosen->check((struct slice){ data, size });
	return 0;
}

/* A report needs the symboliser, and the failing input a place to be kept. */
void __asan_on_error(void)
{
	scratch_leave();
}

void __ubsan_on_report(void)
{
	scratch_leave();
}
