#include "unit.h"

#include "workspace/apply/hunks.h"

#define NO_NEWLINE "\\ No newline at end of file\n"

static void hunks_have_the_unified_form(void **state)
{
	static const char *const cases[][3] = {
		{ "a\n", "a\n", "" },
		{ "", "a\n", "@@ -0,0 +1 @@\n+a\n" },
		{ "a\nb\n", "", "@@ -1,2 +0,0 @@\n-a\n-b\n" },
		{ "a\nb", "a\nb\n", "@@ -1,2 +1,2 @@\n a\n-b\n" NO_NEWLINE "+b\n" },
		{ "a\nb", "c\nb", "@@ -1,2 +1,2 @@\n-a\n+c\n b\n" NO_NEWLINE },
		{ "a\n1\n2\n3\n4\n5\n6\nb\n", "1\n2\n3\n4\n5\n6\n",
		  "@@ -1,8 +1,6 @@\n-a\n 1\n 2\n 3\n 4\n 5\n 6\n-b\n" },
		{ "a\n1\n2\n3\n4\n5\n6\n7\nb\n", "1\n2\n3\n4\n5\n6\n7\n",
		  "@@ -1,4 +1,3 @@\n-a\n 1\n 2\n 3\n@@ -6,4 +5,3 @@\n 5\n 6\n 7\n-b\n" },
		{ "a\nf\n}\n", "b\nf\n}\ng\n}\n", "@@ -1,3 +1,5 @@\n-a\n+b\n f\n }\n+g\n+}\n" },
	};
	array_each(item, cases) {
		auto_buf struct buf patch = { 0 };
		hunks_add(&patch, slice_of_text((*item)[0]), slice_of_text((*item)[1]));
		assert_string_equal(buf_text(&patch), (*item)[2]);
	}
}

/* For texts of one letter to a line. Returns how many lines the patch adds or removes. */
static size_t check_patch_leads_to(const struct buf *old, const struct buf *new)
{
	auto_buf struct buf patch = { 0 };
	auto_buf struct buf made = { 0 };
	size_t used = 0, changes = 0, ends[2] = { 0 };
	hunks_add(&patch, slice_of(old), slice_of(new));
	for (const char *line = buf_text(&patch); *line; line = strchr(line, '\n') + 1) {
		if (*line != '@') {
			changes += *line != ' ';
			assert_true(*line == '+' || old->data[used] == line[1]);
			used += *line == '+' ? 0 : 2;
			buf_add(&made, line + 1, *line == '-' ? 0 : 2);
			continue;
		}
		assert_true(used == ends[0] && made.len == ends[1]);
		size_t starts[2];
		char *at = (char *)line + strlen("@@");
		for (int side = 0; side < 2; side++) {
			size_t first = strtoul(at + strlen(" -"), &at, 10);
			size_t count = *at == ',' ? strtoul(at + 1, &at, 10) : 1;
			starts[side] = 2 * (first - (count > 0));
			ends[side] = starts[side] + 2 * count;
		}
		buf_add(&made, buf_text(old) + used, starts[0] - used);
		used = starts[0];
		assert_int_equal(made.len, starts[1]);
	}
	assert_true(used == ends[0] && made.len == ends[1]);
	buf_add_text(&made, buf_text(old) + used);
	assert_string_equal(buf_text(&made), buf_text(new));
	return changes;
}

static size_t fewest_changes(const struct buf *old, const struct buf *new)
{
	auto_free size_t *kept = must_have(calloc(new->len / 2 + 1, sizeof *kept));
	for (size_t i = 0; i < old->len / 2; i++)
		for (size_t j = 0, diagonal = 0; j < new->len / 2; j++) {
			size_t above = kept[j + 1];
			kept[j + 1] = old->data[2 * i] == new->data[2 * j] ? diagonal + 1
									   : MAX(above, kept[j]);
			diagonal = above;
		}
	return (old->len + new->len) / 2 - 2 * kept[new->len / 2];
}

/* Each side lacks one in `rarity` of the lines. */
static void make_texts(uint64_t *seed, size_t lines, uint32_t letters, uint32_t rarity,
		       struct buf texts[2])
{
	while (lines--) {
		char line[] = { (char)('a' + seeded_random(seed) % letters), '\n' };
		uint32_t lacking = seeded_random(seed) % rarity;
		for (uint32_t side = 0; side < 2; side++)
			buf_add(&texts[side], line, side == lacking ? 0 : sizeof line);
	}
}

static void a_patch_leads_to_the_new_text_by_the_fewest_changes(void **state)
{
	uint64_t seed = 1;
	for (uint32_t round = 0; round < 20000; round++) {
		struct buf texts[2] = { 0 };
		make_texts(&seed, seeded_random(&seed) % 60, 1 + round % 13, 2 + round % 11, texts);
		assert_int_equal(check_patch_leads_to(&texts[0], &texts[1]),
				 fewest_changes(&texts[0], &texts[1]));
		array_each(text, texts)
			buf_free(text);
	}
}

static void a_search_that_gives_up_still_leads_to_the_new_text(void **state)
{
	uint64_t seed = 2;
	struct buf texts[2] = { 0 };
	make_texts(&seed, 20000, 26, 2, texts);
	assert_in_range(check_patch_leads_to(&texts[0], &texts[1]), 10000, 15000);
	array_each(text, texts)
		buf_free(text);
}

UNIT_GROUP(hunks)
{
	const struct CMUnitTest hunks[] = {
		cmocka_unit_test(hunks_have_the_unified_form),
		cmocka_unit_test(a_patch_leads_to_the_new_text_by_the_fewest_changes),
		cmocka_unit_test(a_search_that_gives_up_still_leads_to_the_new_text),
	};
	return cmocka_run_group_tests(hunks, NULL, NULL);
}
